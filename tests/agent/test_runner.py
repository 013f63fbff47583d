"""Backing off. The clock is a number that the test sets."""

import itertools

import pytest

from attachsvc import Code, Error
from attachsvc.agent.perform.runner import LONGEST_DELAY, StepRunner
from attachsvc.agent.plan.steps import Unseal

STEP = Unseal("/srv/db")


def gaps_between_tries(error, tries, *, planned_throughout=True):
    now, times = 0, []

    def perform(_):
        times.append(now)
        if error:
            raise error

    runner = StepRunner(perform, lambda: now)
    while len(times) < tries:
        runner.start([STEP])
        if runner.running:
            assert runner.collect(wait=30)
        if not planned_throughout:
            runner.start([])
        now += 0.125
    return [later - earlier for earlier, later in itertools.pairwise(times)], runner


def test_retries_slow_down_to_a_limit_and_do_not_fall_into_step():
    gaps, runner = gaps_between_tries(Error(Code.UNAVAILABLE, "away"), tries=30)

    assert gaps[0] <= 0.5 and len(set(gaps[10:])) > 5
    assert all(LONGEST_DELAY / 2 <= gap <= LONGEST_DELAY for gap in gaps[10:])
    assert runner.failures[STEP.key].transient


def test_a_retry_waits_as_long_as_the_service_asks():
    gaps, _ = gaps_between_tries(Error(Code.TOO_MANY_REQUESTS, "slow", retry_after=7), tries=2)

    assert 7 < gaps[0] <= 7.5


@pytest.mark.parametrize("error", [None, KeyError("a bug")])
def test_neither_a_step_without_effect_nor_a_bug_makes_it_spin(error):
    gaps, _ = gaps_between_tries(error, tries=5)

    assert min(gaps) >= 0.25


@pytest.mark.parametrize("error", [None, Error(Code.VOLUME_MOUNTED, "report again")])
def test_steps_that_undo_each_other_do_not_spin(error):
    gaps, _ = gaps_between_tries(error, tries=5, planned_throughout=False)

    assert min(gaps) >= 0.25
