"""Questions about where volumes came from, and which copy was the live one."""

import math

from tests.simulation.checks.past import Past
from tests.simulation.volumes.story import POOL, SET_KEY

JOB_TAG, REPLACES_TAG = "attachsvc:job", "attachsvc:replaces"


class VolumePast(Past):
    def __init__(self, story):
        super().__init__(story)
        self.made_by = {id: call for call in self.calls for id in call.made}  # snapshots too
        self.made = [id for id in story.volumes if id in self.made_by]
        self.copies = [id for id in self.made if self.original(id)]

    def effective(self, action):
        return [each for each in self.calls if each.action == action and each.took_effect]

    def at_birth(self, id):
        """The volume or the snapshot, whatever became of it."""
        return self.ec2.first_version(id)

    def exists(self, volume, at):
        found = self.ec2.volume(volume, at)
        return found is not None and found.state != "deleting"

    def job_of(self, id):
        """The one that made the volume or the snapshot."""
        return self.story.jobs.get(self.at_birth(id).tags.get(JOB_TAG))

    def original(self, volume):
        return self.at_birth(volume).tags.get(REPLACES_TAG)

    def line_of(self, volume):
        """The volume, the one that it replaces, and so on."""
        return [volume, *self.line_of(old)] if (old := self.original(volume)) else [volume]

    def live_from(self, volume):
        """A copy is live once its job is done."""
        if not self.original(volume):
            return self.made_by[volume].landed_at if volume in self.made_by else -math.inf
        job = self.job_of(volume)
        return job.ended if job.state == "done" else math.inf

    def successors(self, volume, at=math.inf):
        return [e for e in self.copies if self.original(e) == volume and self.live_from(e) < at]

    def is_live(self, volume, at):
        return self.live_from(volume) <= at and not self.successors(volume, at)

    def may_expire(self, volume):
        """A claim on a pool made it, and its class deletes those that are idle."""
        of_pool = self.at_birth(volume).tags.get("disk") in POOL.disks
        made = volume in self.made_by and not self.original(volume)
        return of_pool and made and "delete_after_idle" in self.story.rules

    def set_of(self, volume, at):
        found = self.ec2.volume(volume, at)
        return found and found.tags.get(SET_KEY)

    def attachments(self, volume, start, end):
        """Each that it had at any moment from start to end, in each of its states."""
        found = (self.states(volume, each, start, end) for each in self.story.instances)
        return [each for states in found for each in states if each]

    def of_kind(self, kind, start, end):
        """The requests that may have been open, and so may have been acted on."""
        return [e for e in self.requests if e.kind == kind and self._open(e, start, end)]

    def was_let_go(self, instance, start, end):
        """Someone was asking for the instance to give up a volume."""
        asked = self.of_kind("release", start, end) + self.of_kind("detach", start, end)
        return any(each.instance == instance for each in asked)

    def _open(self, request, start, end):
        closed = request.closed
        if listed := self.story.jobs.get(getattr(request.reply, "id", None)):
            closed = listed.ended
        elif request.kind == "claim":  # its job is finished even if the claim is released
            its = [e for e in self.story.jobs.values() if request.open_during(e.began, e.began)]
            closed = max([closed, *(e.ended for e in its if _claimant(e) == request.instance)])
        return request.began <= end and closed >= start

    def volumes_of(self, request):
        return [request.volume] if request.kind in ("attach", "claim", "detach") else []


def _claimant(listed):
    return listed.last and listed.last.claimant and listed.last.claimant.instance_id
