"""Questions about a story's past, answered from EC2's history and the callers' notes.

Someone's change by hand, an attach that EC2 undoes, or a call that lands late, cannot be seen for
as long as reads lag. Only near such a moment may an answer be about the recent past.
"""

import math
from itertools import pairwise

from tests.simulation.story import GROUP_TAG, POOL, SETTINGS, SETTLE_TIME
from tests.support.ec2sim.things import letter

SLACK = 1.0  # for a reply or a call that is on its way
CLOCKS_DIFFER = 0.1  # between two replicas
GUARD_AGE = 3.0  # the promise: a call goes out only on reads that are at most this old
BLIND = SETTLE_TIME + GUARD_AGE + SLACK
WATCH = SETTINGS["watch_time"] + SETTLE_TIME  # for a call that got no answer
_ZONE_RESTS = 1.0  # after a zone's instances could not be read, before they are read again
_SLOWED_FOR = 20.0  # the longest that a throttle keeps requests' reads below their usual rate


class Broken(AssertionError):
    pass


def require(condition, *what):
    if not condition:
        raise Broken(" ".join(map(str, what)))


def pair_of(call):
    return call.params["VolumeId"], call.params["InstanceId"]


def landed_late(call):
    return call.fault == "land_late" and call.took_effect


class Past:
    def __init__(self, story):
        self.story, self.ec2, self.notes = story, story.ec2, story.notes
        self.requests, self.calls = story.notes.requests, story.ec2.calls
        self.reads = [each for each in self.calls if each.action.startswith("Describe")]
        self.attaches = [each for each in self.calls if each.action == "AttachVolume"]
        self.detaches = [each for each in self.calls if each.action == "DetachVolume"]

    # What was so in EC2.

    def states(self, volume, instance, start, end):
        """What the pair was at any moment from start to end: attachments, and None for apart."""
        changes = self.ec2.history(volume, instance)
        ends = [since for since, _ in changes[1:]] + [math.inf]
        return [
            state
            for (since, state), until in zip(changes, ends, strict=True)
            if since <= end and until >= start
        ]

    def moments(self, id, start, end):
        """A moment for each version that the instance or volume had from start to end."""
        return [start, *(at for at in self.ec2.changed_at(id) if start < at <= end)]

    def may_have_seemed_up(self, instance, start, end):
        moments = self.moments(instance, start, end)
        return not all(self.ec2.is_provably_down(instance, at) for at in moments)

    def group(self, instance):
        return self.ec2.instance(instance).tags[GROUP_TAG]

    def tags(self, volume, start, end):
        found = (self.ec2.volume(volume, at) for at in self.moments(volume, start, end))
        return [each.tags if each else {} for each in found]

    def in_group(self, volume, instance, start, end):
        """{True}, {False}, or both if the volume changed its group from start to end."""
        return {
            each.get(GROUP_TAG) == self.group(instance) for each in self.tags(volume, start, end)
        }

    def pool(self, at):
        found = (self.ec2.volume(e) for e, added in self.story.added_at.items() if added <= at)
        return [each.id for each in found if POOL.items() <= each.tags.items()]

    def calls_for(self, volume, instance, start, end):
        return [
            each
            for each in (*self.attaches, *self.detaches)
            if start <= each.at <= end and pair_of(each) == (volume, instance)
        ]

    def a_read_failed(self, start, end, action=None):
        """A read that times out is known to have failed only `read_timeout` later."""
        start -= self.story.world.read_timeout
        reads = (e for e in self.reads if start <= e.at <= end and action in (None, e.action))
        return any(each.fault or each.outcome != "ok" for each in reads)

    def could_not_read(self, start, end):
        """A read failed, the service was in trouble, or it had slowed down as EC2 told it to."""
        throttles = (each.at for each in self.reads if each.outcome == "RequestLimitExceeded")
        slowed = any(start - _SLOWED_FOR <= at <= end for at in throttles)
        resting = self.a_read_failed(start - _ZONE_RESTS - SLACK, end, "DescribeInstances")
        return slowed or resting or self.troubled(start, end) or self.a_read_failed(start, end)

    def may_have_lacked_a_leader(self, start, end):
        """Only the leader plans a claim, and the lease of one that has died has yet to run out."""
        lease_term = self.story.world.rules.lease_term
        kinds = ("restart", "stop", "freeze", "database")
        return self.story.replica_count > 1 and self.troubled(start - lease_term, end, *kinds)

    def troubled(self, start, end, *kinds):
        return any(
            each.began <= end and each.ended >= start - SLACK and (not kinds or each.kind in kinds)
            for each in self.notes.troubles
        )

    def may_seem_longer(self, start, end):
        """After a reboot, a clock that was stepped forward looks just like a long downtime."""
        steps = [at for at, by in self.notes.clock_steps if by > 0]
        return any(
            max(step, reboot) <= end and self.troubled(start, end, "restart")
            for step in steps
            for reboot in self.notes.reboots
        )

    def was_mimicked(self, call):
        """While it was on its way, someone did the same by hand. No read tells the two apart."""
        return landed_late(call) and any(
            (each.action, each.volume, each.instance) == (call.action, *pair_of(call))
            and letter(each.device) == letter(call.params["Device"])
            and call.at - BLIND <= each.at <= call.landed_at
            for each in self.notes.by_hand
        )

    # What was asked for.

    def volumes_of(self, request):
        """A claim is for the volumes that it was given. Until one is named, for all the pool."""
        if request.volume is None:
            return self.pool(request.began)
        return list(filter(None, dict.fromkeys((request.volume, request.last_volume))))

    def asked(self, kind, volume, instance=None):
        """The attaches and claims, or else the detaches. Without an instance, those of any."""
        return [
            each
            for each in self.requests
            if (each.kind == "detach") == (kind == "detach") and instance in (None, each.instance)
            if volume in self.volumes_of(each)
        ]

    def open(self, kind, volume, instance, start, end):
        return [e for e in self.asked(kind, volume, instance) if e.open_during(start, end)]

    def behind(self, call, kind, instance):
        """The requests that were open when the service decided on that call."""
        stalled = self.troubled(call.at - GUARD_AGE, call.at, "freeze")
        decided_from = call.at - SLACK - (GUARD_AGE if stalled else 0)
        return self.open(kind, call.params["VolumeId"], instance, decided_from, call.at)

    def company(self, request, volume):
        """The request and those that it may have joined, with which it shares its fate."""
        found = self.open(request.kind, volume, request.instance, request.began, request.closed)
        return found or [request]  # a claim that has named no volume is not found by one

    def evidence_from(self, request, volume):
        """The earliest moment that an answer to the request may be about."""
        joined = min(each.began for each in self.company(request, volume))
        return self.unseen_since(volume, max(joined, request.began - GUARD_AGE - SLACK))

    def unseen_since(self, volume, moment):
        """`moment`, or earlier if something happened near it that no read had to show yet."""
        surprises = [each.at for each in self.notes.by_hand if each.volume == volume]
        surprises += [
            call.landed_at
            for call in (*self.attaches, *self.detaches)
            if landed_late(call) and call.params["VolumeId"] == volume
        ]
        surprises += [
            at
            for instance in self.story.instances
            for (_, before), (at, after) in pairwise(self.ec2.history(volume, instance))
            if before and before.state == "attaching" and after is None
        ]
        near = any(moment - BLIND - 3 <= at <= moment + SLACK for at in surprises)
        return moment - SETTLE_TIME if near else moment
