"""What a mutant is, and the seed that is stored for it."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.simulation.run import run
from tests.simulation.seeds import is_brief, is_of_volumes, twist_of

_SEEDS = Path(__file__).with_name("seeds.json")
MUTANTS = {}


@dataclass(frozen=True)
class Mutant:
    name: str
    damage: Callable
    complaints: tuple  # all of which one seed must draw
    twist: str | None  # that a story needs in order to catch it

    def suits(self, seed):
        """Whether the seed gives the kind of story that can catch it."""
        of_volumes = not self.damage.__module__.endswith(".attachments")
        if self.twist:
            return twist_of(seed) == self.twist and is_brief(seed)
        return is_of_volumes(seed) == of_volumes

    @property
    def seed(self):
        return json.loads(_SEEDS.read_text()).get(self.name, 0)

    def is_caught(self, database, seed):
        with applied(self):
            failures = "\n".join(run(database, seed).failures)
        return all(each in failures for each in self.complaints)


def remember_seed(name, seed):
    seeds = json.loads(_SEEDS.read_text()) | {name: seed}
    kept = {each: seeds[each] for each in MUTANTS if each in seeds}
    draft = _SEEDS.with_suffix(".new")  # other processes are reading the seeds
    draft.write_text(json.dumps(kept, indent=2) + "\n")
    draft.replace(_SEEDS)


@contextlib.contextmanager
def applied(mutant):
    with pytest.MonkeyPatch.context() as patch:
        if mutant:
            mutant.damage(patch)
        yield


def caught_as(*complaints, twist=None):
    def register(damage):
        MUTANTS[damage.__name__] = Mutant(damage.__name__, damage, complaints, twist)

    return register
