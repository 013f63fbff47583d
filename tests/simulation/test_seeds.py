import pytest

from tests.simulation import examples, occurrences
from tests.simulation.mutants import MUTANTS
from tests.simulation.run import run
from tests.simulation.speed.database import quick_database
from tests.support.world import scratch_database


@pytest.fixture(scope="module")
def database():
    with quick_database() as database:
        yield database


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_broken(database, seed):
    assert run(database, seed).failures == []


@pytest.mark.slow
@pytest.mark.parametrize("first", range(12, 192, 20))
def test_nothing_is_broken_in_more_seeds(database, first):
    verdicts = [run(database, seed) for seed in range(first, first + 20)]

    assert [each for each in verdicts if each.failures] == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 26])  # one of each kind
def test_a_seed_replays_exactly_and_the_quick_database_changes_nothing(database, seed):
    first = run(database, seed, narrated=True)
    with scratch_database() as ordinary:
        run(ordinary, 4)
        again = run(ordinary, seed, narrated=True)

    assert first == again and len(first.lines) > 50


@pytest.mark.slow
@pytest.mark.parametrize("name", [*occurrences.OF_ATTACHMENTS, *occurrences.OF_VOLUMES])
def test_there_is_a_story_in_which(database, name):
    verdict = run(database, examples.seed_of(name))

    assert verdict.failures == []
    assert name in verdict.occurred, (
        "either it no longer happens, or the seed's story has changed; "
        "`python -m tests.simulation --find-seeds` tells which, and stores new seeds"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTANTS)
def test_the_checks_catch(database, name):
    mutant = MUTANTS[name]

    assert mutant.is_caught(database, mutant.seed), (
        "either a check has gone blind, or the seed's story has changed; "
        "`python -m tests.simulation --find-seeds` tells which, and stores new seeds"
    )
