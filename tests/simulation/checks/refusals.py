"""Every refusal has its cause in EC2's history, or in what other callers did.

There is one function for each code. A code without one is always wrong.
"""

from itertools import pairwise

from attachsvc.common.errors import Code
from tests.simulation.checks.answers import ends_alone
from tests.simulation.checks.calls import claims_that_moved_on
from tests.simulation.checks.past import BLIND, SLACK, WATCH, pair_of, require
from tests.simulation.story import SETTINGS, SETTLE_TIME
from tests.support.ec2sim.things import letter

LEAST_WAIT = 2  # seconds that a claim has for its reads, however short its wait
_A_CROWD = 10  # open requests, whose reads can use up a claim's shortest wait


def check_refusals(past):
    for request in past.requests:
        if request.refused:
            _judge(past, request, request.reply, request.ended)
        elif request.accepted and request.end and request.end.error and ends_alone(past, request):
            _judge(past, request, request.end.error, request.closed)


def _judge(past, request, error, at):
    cause = CAUSES.get(error.code, lambda _: False)
    volumes = past.volumes_of(request)
    refusals = [Refusal(past, request, each, error, at) for each in volumes]
    if request.kind == "claim" and error.code == Code.NO_VOLUME_FREE:
        unexplained = [each for each in refusals if not cause(each)]
        right = not unexplained or len(unexplained) <= len(_with_untold_choice(unexplained[0]))
    elif error.code == Code.UNAVAILABLE:
        leaderless = request.kind == "claim" and past.may_have_lacked_a_leader(request.began, at)
        right = leaderless or past.could_not_read(request.began, at)
    elif error.code == Code.TOO_MANY_REQUESTS and request.kind == "claim":
        others = sum(e.began <= at and e.closed >= request.began for e in past.requests)
        right = at - request.began < LEAST_WAIT + SLACK and others >= _A_CROWD
    elif error.code == Code.INSTANCE_TERMINATED:  # also for a claim on a pool that is empty
        right = past.ec2.instance_state(request.instance, at) in ("shutting-down", "terminated")
    else:  # a claim that was answered between two volumes has named none
        of_pool = (Refusal(past, request, each, error, at) for each in past.pool(request.began))
        right = any(map(cause, refusals or of_pool))
    require(right, "refused without cause:", error.code, request, error.detail)


class Refusal:
    """One refusal, for one of the volumes that the request may have been about."""

    def __init__(self, past, request, volume, error, at):
        self.past, self.request, self.error, self.at = past, request, error, at
        self.volume, self.instance, self.pair = volume, request.instance, (volume, request.instance)
        self.company = past.company(request, volume)
        self.asked_from = min(each.began for each in self.company)
        self.evidence_from = past.evidence_from(request, volume)
        # Reads of anything but this volume may lag, whoever made the change.
        self.lagging_from = min(self.evidence_from, request.began - SETTLE_TIME)
        if len(self.company) > 1:
            self.lagging_from = min(self.lagging_from, request.began - BLIND)

    @property
    def unsettled_from(self):
        """For settle_time after a confirmed attach, no read can prove that it has gone again."""
        return self.past.unseen_since(self.volume, self.lagging_from)

    def option(self, name):
        return [each.options[name] for each in self.company if name in each.options]

    def own_calls(self, since):
        return self.past.calls_for(*self.pair, since, self.at)

    def others(self):
        return [each for each in self.past.story.instances if each != self.instance]


def _volume_in_use(it):
    past, holder = it.past, it.error.holder
    if holder not in it.others() or not any(
        past.states(it.volume, holder, it.evidence_from, it.at)
    ):
        return False
    if all(each.options.get("takeover") for each in it.company):
        return past.may_have_seemed_up(holder, it.lagging_from, it.at) or _given_back(it, holder)
    return True


def _given_back(it, holder):
    """We detached it from the holder, and someone attached it there again by hand."""
    return any(
        state and state.by == "hand" and state.attach_time > call.landed_at
        for call in it.past.calls_for(it.volume, holder, it.asked_from, it.at)
        if call.action == "DetachVolume" and call.took_effect
        for state in it.past.states(it.volume, holder, call.landed_at, it.at)
    )


def _occupants(it):
    """(volume, letter) for all else that had a place on the instance, or was promised one."""
    past, found = it.past, set()
    for volume in past.story.volumes:
        if volume == it.volume:
            continue
        attaches = past.open("attach", volume, it.instance, it.lagging_from, it.at)
        leaving = past.open("detach", volume, it.instance, it.lagging_from, it.at)
        leaving += past.open("attach", volume, None, it.lagging_from, it.at)
        # What is on the move keeps its place until the service has seen it go.
        start = min([it.lagging_from, *(each.began - SETTLE_TIME for each in leaving)])
        states = past.states(volume, it.instance, past.unseen_since(volume, start), it.at)
        found |= {(volume, letter(each.device)) for each in states if each}
        found |= {(volume, letter(each.options.get("device", ""))) for each in attaches}
    return found


def _may_still_land(it):
    """The letters of other volumes' attaches that got no answer, or that a crash cut short."""
    past, start = it.past, it.lagging_from - WATCH
    found = {
        letter(call.params["Device"])
        for call in past.attaches
        if pair_of(call)[1] == it.instance and start <= call.at <= it.at
        if not call.answered or call.fault or past.troubled(call.at, call.at + SLACK)
    }
    return found | {
        letter(each.options["device"])
        for each in past.requests
        if each.instance == it.instance and each.volume != it.volume and "device" in each.options
        if each.open_during(start, it.at) and past.troubled(each.began, each.closed)
    }


def _device_in_use(it):
    taken = {each for _, each in _occupants(it)} | _may_still_land(it)
    taken |= set(it.past.story.hidden_letters.get(it.instance, ()))
    refused_by_ec2 = any(each.outcome == it.error.aws_code for each in it.own_calls(it.asked_from))
    return any(refused_by_ec2 or letter(each) in taken for each in it.option("device"))


def _device_mismatch(it):
    """It was, or was about to be, on another letter."""
    wanted = {letter(each) for each in it.option("device")}
    states = it.past.states(*it.pair, it.unsettled_from, it.at)
    present = {letter(each.device) for each in states if each}
    present |= {letter(each.options.get("device", "")) for each in it.company}
    present |= {  # a claim was trying this volume then, and ended up with another
        letter(call.params["Device"])
        for call in it.past.attaches
        if pair_of(call) == it.pair
        if any(e.open_during(it.request.began, it.at) for e in claims_that_moved_on(it.past, call))
    }
    return wanted and len(wanted | present) > 1


def _instance_full(it):
    if it.error.aws_code:
        return _ec2_refused(it)
    past = it.past
    withdrawn = {  # an unanswered attach keeps its place until its detach has been answered
        volume
        for volume in set(past.story.volumes) - {it.volume}
        if past.open("detach", volume, it.instance, it.asked_from, it.at)
        for call in past.calls_for(volume, it.instance, it.asked_from - WATCH, it.at)
        if call.fault and call.action == "AttachVolume"
    }
    return 1 + len({volume for volume, _ in _occupants(it)} | withdrawn) >= past.story.slots


def _root_volume(it):
    return it.volume == it.past.ec2.root_volume(it.instance, it.past.story.began)


def _volume_mounted(it):
    past, start = it.past, it.asked_from
    reports = [e for e in past.notes.reports if e.instance == it.instance and e.began <= it.at]
    last = max((each.began for each in reports if each.stored and each.ended < start), default=0)
    reported = any(it.volume in each.mounted for each in reports if each.began >= last)
    up = past.may_have_seemed_up(it.instance, it.lagging_from, it.at)
    unread = past.could_not_read(start, it.at)
    just_reported = any(each.ended >= start for each in reports)  # so nobody read the instance
    overruled = it.request.refused and it.request.overrides
    return reported and not overruled and (up or unread or just_reported)


def _revoked(it):
    past = it.past
    restores = [e for e in past.asked("attach", *it.pair) if e.succeeded and "restore" in e.options]
    restored = max((each.began for each in restores if each.ended < it.request.began), default=0)
    return "restore" not in it.request.options and any(
        each.overrides and not each.by_agent and each.open_during(restored, it.at)
        for each in past.asked("detach", *it.pair)
    )


def _superseded(it):
    past = it.past
    if it.request.kind != "detach":
        return past.open("detach", *it.pair, it.request.began, it.at)
    states = past.states(*it.pair, it.asked_from - BLIND, it.at)
    attached_anew = len({each.serial for each in states if each}) > 1
    return attached_anew or past.open("attach", *it.pair, it.request.began, it.at)


def _expired(it):
    """It waited for all of queue_timeout, and something stood in its way."""
    past, start = it.past, it.at - SETTINGS["queue_timeout"]
    earliest = it.asked_from
    if past.may_seem_longer(earliest, it.at):
        return True
    if earliest > start + SLACK:
        return False
    volume = [past.states(it.volume, each, earliest, it.at) for each in past.story.instances]
    moving = any(each and each.state != "attached" for states in volume for each in states)
    spoiled = any(
        each.params["VolumeId"] == it.volume and (each.fault or each.outcome != "ok")
        for each in (*past.attaches, *past.detaches)
        if earliest - WATCH <= each.at <= it.at
    )
    troubled = past.troubled(earliest - WATCH, it.at) or past.a_read_failed(earliest, it.at)
    return moving or spoiled or troubled


def _ec2_refused(it):
    calls = it.own_calls(it.asked_from - SLACK)
    return it.error.aws_code and any(each.outcome == it.error.aws_code for each in calls)


def _attach_failed(it):
    """EC2 took our attach, and it did not last."""
    states = it.past.states(*it.pair, it.asked_from - SETTLE_TIME, it.at)
    return any(
        (each.by == "call" or _passes_for_ours(it, each))
        and not (after and after.state in ("attaching", "attached"))
        for each, after in pairwise(states)
        if each
    )


def _passes_for_ours(it, by_hand):
    """It is on the letter of our call, which got no answer or which a crash may have cut short."""
    calls = (each for each in it.own_calls(it.asked_from) if each.action == "AttachVolume")
    devices = [each.params["Device"] for each in calls if not each.answered]
    if it.past.troubled(it.asked_from, it.at, "restart", "stop", "freeze", "database", "outage"):
        devices += it.option("device")  # EC2 may never have seen the call that was recorded
    return letter(by_hand.device) in map(letter, devices)


def _forbidden(it):
    past, request = it.past, it.request
    if request.by_agent and (request.overrides or "restore" in request.options):
        return True
    if not any(each.by_agent for each in it.company):
        return False
    holders = [e for e in it.others() if any(past.states(it.volume, e, it.lagging_from, it.at))]
    foreign_holder = any(past.group(each) != past.group(it.instance) for each in holders)
    outside = False in past.in_group(*it.pair, it.lagging_from, it.at)
    return outside or (foreign_holder and it.option("takeover"))


def _not_free(it):
    """This one of the pool's volumes could not be had."""
    past, start = it.past, it.lagging_from
    as_agent = any(each.by_agent for each in it.company)  # a claim has its first caller's terms
    if as_agent and False in past.in_group(*it.pair, start, it.at):
        return True
    promised = any(
        it.volume in (each.volume, each.last_volume)
        or past.calls_for(it.volume, each.instance, each.began, each.closed)
        for each in _rivals(it)
    )
    held = any(any(past.states(it.volume, e, it.unsettled_from, it.at)) for e in it.others())
    return promised or held or _revoked(it)


def _rivals(it):
    """The attaches by id, and the claims of other instances, that were open at the time."""
    return [
        each
        for each in it.past.requests
        if each.kind == "attach" or (each.kind == "claim" and each.instance != it.instance)
        if each.open_during(it.lagging_from, it.at)
    ]


def _with_untold_choice(it):
    """The other instances whose claim may have chosen a volume, which nobody was told of.

    An instance has one claim, so each of them accounts for one volume.
    """
    return {
        each.instance
        for each in _rivals(it)
        if each.kind == "claim" and not (each.volume or each.last_volume)
        if not (each.refused and each.reply.code == Code.NO_VOLUME_FREE)
    }


CAUSES = {
    Code.VOLUME_IN_USE: _volume_in_use,
    Code.DEVICE_IN_USE: _device_in_use,
    Code.DEVICE_MISMATCH: _device_mismatch,
    Code.INSTANCE_FULL: _instance_full,
    Code.ROOT_VOLUME: _root_volume,
    Code.VOLUME_MOUNTED: _volume_mounted,
    Code.REVOKED: _revoked,
    Code.SUPERSEDED: _superseded,
    Code.EXPIRED: _expired,
    Code.EC2_REFUSED: _ec2_refused,
    Code.ATTACH_FAILED: _attach_failed,
    Code.FORBIDDEN: _forbidden,
    Code.NO_VOLUME_FREE: _not_free,
}
