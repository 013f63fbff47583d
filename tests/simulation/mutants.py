"""Faults put into the service on purpose, to show that the checks find them.

mutant_seeds.json holds a seed that catches each. A change to the service or to the stories can
shift them; `python -m tests.simulation --find-seeds` then finds new ones.
"""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from attachsvc.control.mapping.cache import MappingCache
from attachsvc.control.requests.authentication import Authentication
from attachsvc.core.attachment import detaching, placement
from attachsvc.core.attachment.record import Record
from attachsvc.core.attachment.steps import StoredState, fail_attach
from attachsvc.core.errors import Code, Problem
from attachsvc.core.observation import ObservedInstance
from attachsvc.core.volume import formatting
from tests.simulation import story
from tests.simulation.run import run

_SEEDS = Path(__file__).with_name("mutant_seeds.json")
MUTANTS = {}


@dataclass(frozen=True)
class Mutant:
    name: str
    damage: Callable
    complaints: tuple  # all of which one seed must draw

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
    _SEEDS.write_text(json.dumps(kept, indent=2) + "\n")


@contextlib.contextmanager
def applied(mutant):
    with pytest.MonkeyPatch.context() as patch:
        if mutant:
            mutant.damage(patch)
        yield


def caught_as(*complaints):
    def register(damage):
        MUTANTS[damage.__name__] = Mutant(damage.__name__, damage, complaints)

    return register


@caught_as("a feasible request failed", "refused without cause")
def refuses_every_attach(patch):
    problem = Problem(Code.INSTANCE_FULL, "a mutant")
    patch.setattr(placement, "plan", lambda given: fail_attach(given.record, problem))


@caught_as("a feasible request failed", "refused without cause")
def refuses_every_detach(patch):
    problem = Problem(Code.VOLUME_MOUNTED, "a mutant")
    patch.setattr(detaching, "send", lambda given, _: detaching.refuse(given, problem))


@caught_as("not shown to be down")
def one_read_proves_down(patch):
    prove = detaching._prove_down

    def hasty(given, request):
        return prove(replace(given, rules=replace(given.rules, settle_time=-60)), request)

    patch.setattr(detaching, "_prove_down", hasty)


@caught_as("untrue")
def no_settle_rule(patch):
    patch.setitem(story.SETTINGS, "settle_time", 1e-6)


@caught_as("detached while mounted")
def no_heed_of_reports(patch):
    patch.setattr(StoredState, "mounted", False)


@caught_as("not shown to be down")
def every_holder_is_down(patch):
    patch.setattr(ObservedInstance, "looks_down", True)


@caught_as("the mapping of")
def no_invalidation(patch):
    patch.setattr(MappingCache, "_invalidate", lambda *_: None)


@caught_as("leaked")
def no_watch_for_late_calls(patch):
    patch.setattr(Record, "may_land", lambda *_: {})


@caught_as("a revoked token was accepted")
def no_heed_of_revocations(patch):
    async def look_away(_):
        pass

    patch.setattr(Authentication, "check_revocations", look_away)


@caught_as("another had been granted")
def grants_a_second_format(patch):
    grant = formatting.grant

    def forgetful(history, *arguments, **options):
        return grant(replace(history, format_uuid=None), *arguments, **options)

    patch.setattr(formatting, "grant", forgetful)
