"""A request that a database brings back from an earlier moment does not act on that moment's facts.

Each test notes the database at every moment of a request, lets the world go on, and then puts each
of those moments back.
"""

import asyncio

import pytest

from attachsvc.service.store import schema
from tests.support.jobs import IN_DB, OTHER_ZONE
from tests.support.put_back import (
    LONG,
    PRIMARY,
    claim,
    load,
    put_back,
    release,
    rows_at_every_write,
)
from tests.support.world import refusal

pytestmark = [pytest.mark.slow, pytest.mark.ordinary_database, pytest.mark.looptime(noop_cycles=0)]

WAYS = ["while it runs", "with a long queue", "after a stuck attach"]


class Story:
    """A world whose database is put back in a way that an attach would otherwise outlast."""

    def __init__(self, world, jobs, how):
        self.world, self.jobs, self._how, self._moments = world, jobs, how, []
        self.instance = world.ec2.add_instance(tags=IN_DB)

    async def note(self, request):
        """Await the request, and keep each state of the attachments and claims that it stores."""
        await asyncio.sleep(30)
        if self._how == "after a stuck attach":
            self.world.ec2.hang_attach()
        seen = rows_at_every_write(self.world)
        await request
        self.world.on_write = lambda *_: None
        distinct = {str((e[schema.attachments], e[schema.claims])): e for e in seen}
        self._moments = list(distinct.values())

    async def each_moment(self):
        """Put each moment back in turn, and check that the service changes nothing in EC2."""
        await asyncio.sleep(100)
        writes = self._writes()
        assert len(self._moments) > 2
        for rows in self._moments:
            if self._how == "while it runs":
                load(self.world, rows)
            else:
                await put_back(self.world, rows, 1 if self._how == "unnoticed" else LONG)
            await asyncio.sleep(150)
            assert self._writes() == writes
            yield

    async def check_that_no_moment_acts(self):
        async for _ in self.each_moment():
            pass

    def _writes(self):
        return [self.world.sent(kind) for kind in ("Attach", "Detach", "Create", "Delete")]


async def begin_story(begin, how):
    queue = {"queue_timeout": 3600} if how == "with a long queue" else {}
    settings = {"shared": how == "while it runs", **queue}
    return Story(*await begin(settings, follow_zone=True, max_volumes=10), how)


@pytest.fixture(params=WAYS)
def how(request):
    return request.param


async def test_a_volume_that_has_been_detached_since_is_not_attached_again(begin, how):
    story = await begin_story(begin, how)
    world, volume = story.world, story.world.ec2.add_volume()
    await story.note(world.attach(volume, story.instance, wait=3000))
    await world.detach(volume, story.instance)

    await story.check_that_no_moment_acts()

    assert (await world.attach(volume, story.instance)).state == "attached"


@pytest.mark.parametrize("how", [*WAYS, "unnoticed"])
async def test_a_claim_does_not_get_a_copy_that_has_been_replaced_since(begin, how):
    story = await begin_story(begin, how)
    world, old = story.world, story.world.ec2.add_volume(tags=IN_DB | PRIMARY)
    await story.note(claim(world, story.instance))
    await release(world, story.instance)
    await story.jobs.move(old)

    async for _ in story.each_moment():
        assert (await refusal(world.attach(old, story.instance))).code == "replaced"


async def test_a_claim_does_not_take_the_old_copy_that_an_admin_is_looking_at(begin, how):
    story = await begin_story(begin, how)
    world, old = story.world, story.world.ec2.add_volume(tags=IN_DB | PRIMARY)
    await story.note(claim(world, story.instance))
    await release(world, story.instance)
    live = (await story.jobs.restore(old, world.ec2.add_snapshot(old))).volume_id
    await claim(world, story.instance)
    await world.attach(old, story.instance, restore=True)

    async for _ in story.each_moment():
        assert (await claim(world, story.instance)).volume_id == live


async def test_a_claim_does_not_get_a_volume_that_has_lost_its_tags_since(begin, how):
    story = await begin_story(begin, how)
    world, old = story.world, story.world.ec2.add_volume(tags=IN_DB | PRIMARY)
    await story.note(claim(world, story.instance))
    await release(world, story.instance)
    world.ec2.set_tags(old, IN_DB | {"role": "retired"})
    new = world.ec2.add_volume(tags=IN_DB | PRIMARY)

    await story.check_that_no_moment_acts()

    assert (await claim(world, story.instance)).volume_id == new


async def test_a_claim_does_not_split_a_set_that_another_instance_has_taken_since(begin, how):
    story = await begin_story(begin, how)
    world, other = story.world, story.world.ec2.add_instance(tags=IN_DB)
    for disk in ("data", "log"):
        world.ec2.add_volume(tags=IN_DB | {"disk": disk, "member": "1"})
    await story.note(world.claim("db", story.instance, {"disk": "data"}, same="member", wait=3000))
    await release(world, story.instance)
    await world.claim("log", other, {"disk": "log"}, same="member")

    await story.check_that_no_moment_acts()

    assert (await world.claim("db", other, {"disk": "data"}, same="member")).state == "attached"


async def test_a_claim_that_was_released_since_takes_nothing_back_from_a_stopped_holder(begin, how):
    story = await begin_story(begin, how)
    world, other = story.world, story.world.ec2.add_instance(tags=IN_DB, zone=OTHER_ZONE)

    def claim_the_set(instance, **terms):
        terms |= {"same": "member", "class_name": "db", "wait": 3000}
        return world.claim("db", instance, {"disk": "data"}, **terms)

    await claim_the_set(story.instance)
    await release(world, story.instance)
    await story.note(claim_the_set(story.instance, takeover=True))
    await release(world, story.instance)
    moved = (await claim_the_set(other)).volume_id
    world.ec2.stop(other)

    await story.check_that_no_moment_acts()

    assert list(world.ec2.holders(moved)) == [other]


async def test_a_volume_that_has_been_abandoned_since_stays_abandoned(begin, how):
    story = await begin_story(begin, how)
    world, old = story.world, await story.jobs.settled_volume(tags=PRIMARY)
    await story.note(claim(world, story.instance))
    world.ec2.add_snapshot(old)
    await asyncio.sleep(300)
    await story.jobs.restore(old, "latest", zone=OTHER_ZONE, abandon=True)
    await claim(world, world.ec2.add_instance(tags=IN_DB, zone=OTHER_ZONE))

    async for _ in story.each_moment():
        reply = await world.report(story.instance, old)
        assert (reply.mountable, reply.abandoned) == ([], [old])
        error = await refusal(claim(world, story.instance))
        assert error.code in ("replaced", "no_volume_free")


@pytest.mark.parametrize("busy", ["before", "after"])
async def test_a_forced_detach_that_ec2_refused_is_not_tried_on_a_busy_volume(begin, busy):
    story = await begin_story(begin, "after a restart")
    world, volume = story.world, story.world.ec2.add_volume()
    await world.attach(volume, story.instance)
    world.ec2.hold(volume, story.instance)
    if busy == "before":
        await world.detach(volume, story.instance, wait=30)
    world.ec2.refuse("DetachVolume", "UnauthorizedOperation")
    await story.note(refusal(world.detach(volume, story.instance, force=True)))
    await world.detach(volume, story.instance, wait=30)

    await story.check_that_no_moment_acts()

    assert (await world.detach(volume, story.instance, force=True)).state == "detached"


@pytest.mark.parametrize("outage", [600, LONG])
async def test_a_forced_detach_that_ec2_has_begun_outlasts_an_outage_and_revokes(begin, outage):
    world, _ = await begin()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    await world.attach(volume, instance)
    world.ec2.set_times(volume, detach=1500)
    world.ec2.lose_reply("DetachVolume")
    await world.detach(volume, instance, force=True, wait=0)
    await world.until(lambda: world.sent("DetachVolume"))

    await world.crash_and_restart(after=outage)

    assert (await world.get(volume, instance, wait=1500)).state == "detached"
    assert (await refusal(world.attach(volume, instance))).code == "revoked"


@pytest.mark.parametrize("outage", [600, LONG])
async def test_force_that_is_asked_for_after_an_outage_is_sent(begin, outage):
    world, _ = await begin()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    await world.attach(volume, instance)
    world.ec2.hold(volume, instance)
    await world.detach(volume, instance, wait=30)

    await world.crash_and_restart(after=outage)

    assert (await world.detach(volume, instance, force=True)).state == "detached"
