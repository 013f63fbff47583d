"""A queued claim waits its turn, and no longer. One that is released starts nothing new."""

import math

from attachsvc.common.errors import Code
from tests.simulation.checks.past import BLIND, CLOCKS_DIFFER, GUARD_AGE, SLACK, pair_of, require
from tests.simulation.story import SETTINGS, SETTLE_TIME
from tests.simulation.volumes.checks.refusals import claims, jobs
from tests.simulation.volumes.checks.refusals.refusal import Refusal
from tests.simulation.volumes.story import SET_KEY

_LOOKS_WITHIN = 15 + SETTLE_TIME  # a waiting claim reads EC2, if nothing has woken it
_ASKED_AHEAD = 20  # for so long beyond its wait, a request may keep a claim waiting


def check_queued_when_asked(past):
    for request in (each for each in past.requests if each.options.get("queue") and each.refused):
        error, start = request.reply, request.began - BLIND
        if error.code == Code.NO_VOLUME_FREE and error.retryable:
            ran = _ran(past, request.instance, start, request.ended)
            require(not ran, "refused instead of queued:", request, error.detail)


def check_order(past):
    """Nobody is given the only volume that an instance which has waited longer could have had."""
    listed = past.story.claims
    for spell in (each for each in listed.spells if each.state == "working" and each.chosen):
        at, job = spell.began, past.story.jobs.get(spell.chosen)
        volume = next(iter(job.shown.volume_ids), None) if job else spell.chosen
        earlier = listed.of(spell.instance, spell.name, at, at)
        if volume is None or any(each.chosen for each in earlier if each is not spell):
            continue
        for wait in listed.waits():
            ahead = wait.place + CLOCKS_DIFFER < spell.place and wait.began < at < wait.ended
            if (
                ahead
                and wait.name == spell.name
                and not _has_a_part(past, spell.instance, volume, at)
            ):
                overtaken = _could_have_had(past, wait, volume, at) and _was_the_only(
                    past, volume, at
                )
                require(not overtaken, "served out of turn:", spell, "before", wait)


def _has_a_part(past, instance, volume, at):
    """The instance had the volume or another of its set, or was getting one."""
    parts = past.with_their_sets([volume])
    chosen = {
        each.chosen
        for each in past.story.claims.spells
        if each.instance == instance and each.began < at and each.ended >= at - BLIND
    }
    chosen |= {
        each for each in parts if each in past.made_by and past.job_of(each).shown.id in chosen
    }
    return any(each in chosen or any(past.states(each, instance, at - BLIND, at)) for each in parts)


def _could_have_had(past, wait, volume, at):
    options, here = _request_of(past, wait).options, wait.instance
    elsewhere = past.at_birth(volume).zone != past.ec2.instance(here).zone
    full = past.story.max_volumes < sum(past.born_at(e) <= at for e in past.story.volumes) + len(
        past.story.workload.disks
    )
    own_jobs = (e for e in past.story.jobs.values() if e.shown.instance_id == here)
    called_off = any(past.was_cancelled(each.shown.id, at) for each in own_jobs)
    stays = options.get("per_zone") or full or called_off
    if not past.could_bring(here, volume) or (elsewhere and stays):
        return False
    parts = past.with_their_sets([volume])
    held = (e for each in parts for e in past.attachments(each, at - SETTLE_TIME, at))
    taken_over = not all(past.was_let_go(e.volume, e.instance, at - BLIND, at) for e in held)
    of_other_sets = (
        e for e in past.story.volumes if e not in parts and SET_KEY in past.at_birth(e).tags
    )
    return (
        _ran(past, here, wait.began - BLIND, at)
        and (options.get("takeover") or not taken_over)
        and not any(_has_a_part(past, here, each, at) for each in of_other_sets)
    )


def _was_the_only(past, volume, at):
    """All other volumes for the same claims were in use by instances that ran."""

    def was_in_use(other):
        return any(
            all(
                each and each.state == "attached"
                for each in past.states(other, holder, at - BLIND, at)
            )
            and _ran(past, holder, at - BLIND, at)
            and not past.was_let_go(other, holder, at - BLIND, at)
            for holder in past.story.instances
        )

    disk = past.first_tags(volume).get("disk")
    alike = (
        e for e in past.story.volumes if e != volume and past.first_tags(e).get("disk") == disk
    )
    return all(was_in_use(e) for e in alike if past.is_live(e, at) and past.exists(e, at - BLIND))


def check_served(past):
    """Each part of a wait has a cause for which a claim without `queue` would be refused."""
    for wait in past.story.claims.waits():
        ended = min(wait.ended, past.story.now())
        for step in range(1, int((ended - wait.began) / _LOOKS_WITHIN * 2) + 1):
            at = min(ended, wait.began + (step + 1) * _LOOKS_WITHIN / 2)
            since = at - _LOOKS_WITHIN
            if since < wait.began or _was_held_up(past, since - SLACK, at):
                continue
            it = Refusal(past, _request_of(past, wait), None, at, since)
            causes = (claims.no_volume_free, claims.class_full, jobs.volume_busy)
            require(
                any(cause(it) for cause in causes), "kept waiting without cause:", wait, "at", at
            )


def check_lapses(past):
    """No claim waits on for an instance that has stopped, or when nobody asks after it."""
    lapse_time = SETTINGS["lapse_time"] + _ASKED_AHEAD
    for wait in past.story.claims.waits():
        ended = min(wait.ended, past.story.now())
        own = (e for e in past.story.asks if (e.instance, e.name) == (wait.instance, wait.name))
        asked = max((e.began + e.wait for e in own if e.began < ended), default=-math.inf)
        start = ended - lapse_time - BLIND
        kept = (
            asked >= start
            or past.troubled(start, ended)
            or past.may_have_lacked_a_leader(start, ended)
        )
        require(kept, "a claim that nobody asked after did not lapse:", wait)
        start = ended - _LOOKS_WITHIN - SLACK
        if start > wait.began and not _was_held_up(past, start, ended):
            moments = past.moments(wait.instance, start, ended)
            up = any(_ran(past, wait.instance, at, at) for at in moments)
            require(up, "the claim of an instance that is down did not lapse:", wait)


def check_releases(past):
    """A job that has begun goes on. But none begins for a released claim, and no attach does."""
    for id, job in past.story.jobs.items():
        first = next(
            (
                each
                for each in past.calls
                if not each.action.startswith("Describe") and id in str(each.params)
            ),
            None,
        )
        if job.claim_name and first:
            released = _was_released(past, job.shown.instance_id, job.claim_name, first.at)
            require(not released, "begun for a claim that was released:", first)
    for call in past.attaches:
        volume, instance = pair_of(call)
        by_id = any(
            (e.volume, e.instance) == (volume, instance)
            for e in past.of_kind("attach", call.at - BLIND, call.at)
        )
        released = all(_was_released(past, instance, e, call.at) for e in past.claim_names(volume))
        require(by_id or not released, "attached for a claim that was released:", call)


def _was_released(past, instance, name, at):
    """A release had been taken in time for a call at that moment, and no claim had come since."""
    own = [e for e in past.requests if (e.instance, e.options.get("disk")) == (instance, name)]
    claimed = (
        e.closed if e.unanswered else e.ended for e in own if e.kind == "claim" and e.began <= at
    )
    latest = max(claimed, default=-math.inf)
    stalled = past.troubled(at - GUARD_AGE, at, "freeze")
    return any(
        latest < each.began and each.ended < at - SLACK - (GUARD_AGE if stalled else 0)
        for each in own
        if each.kind == "release" and each.reply and not each.refused
        if not past.was_forgotten(each.ended, at)
    )


def _was_held_up(past, start, end):
    return past.could_not_read(start, end) or past.may_have_lacked_a_leader(start, end)


def _request_of(past, wait):
    own = (e for e in past.requests if (e.kind, e.instance) == ("claim", wait.instance))
    return [each for each in own if each.options["disk"] == wait.name and each.began <= wait.began][
        -1
    ]


def _ran(past, instance, start, end):
    states = (past.ec2.instance_state(instance, at) for at in past.moments(instance, start, end))
    return all(each in ("running", "pending", None) for each in states)
