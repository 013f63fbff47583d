import pytest

from attachsvc.control.mapping.cache import MappingCache
from attachsvc.core.attachment.record import Record
from attachsvc.core.attachment.steps import StoredState
from attachsvc.core.observation import ObservedInstance
from tests.simulation import story
from tests.simulation.run import run
from tests.support.world import scratch_database


@pytest.fixture(scope="module")
def database():
    with scratch_database() as database:
        yield database


@pytest.mark.parametrize("seed", range(40))
def test_nothing_is_broken(database, seed):
    assert run(database, seed).failure is None


def test_a_seed_replays_exactly(database):
    first, _, again = (run(database, seed, narrate=True) for seed in (3, 4, 3))

    assert first == again and len(first.lines) > 50


def no_settle_rule(monkeypatch):
    monkeypatch.setitem(story.SETTINGS, "settle_time", 1e-6)


def no_heed_of_reports(monkeypatch):
    monkeypatch.setattr(StoredState, "mounted", False)


def every_holder_is_down(monkeypatch):
    monkeypatch.setattr(ObservedInstance, "looks_down", True)


def no_invalidation(monkeypatch):
    monkeypatch.setattr(MappingCache, "_invalidate", lambda *_: None)


def no_watch_for_late_calls(monkeypatch):
    monkeypatch.setattr(Record, "may_land", lambda *_: {})


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (no_settle_rule, "untrue"),
        (no_heed_of_reports, "detached while mounted"),
        (every_holder_is_down, "detached unasked"),
        (no_invalidation, "the mapping of"),
        (no_watch_for_late_calls, "leaked"),
    ],
)
def test_the_checker_bites(database, monkeypatch, damage, complaint):
    damage(monkeypatch)

    assert any(complaint in (run(database, seed).failure or "") for seed in range(150))
