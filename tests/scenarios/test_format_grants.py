"""Noise is taken for blank only if the volume's whole past is known, or on an admin's word."""

import asyncio
from uuid import uuid4

import pytest
from sqlalchemy import func

from attachsvc.common.access import Caller, Role
from attachsvc.common.errors import Error
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.dataset.history import VolumeHistory
from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.store import schema
from attachsvc.service.store.dataset import known_volumes
from attachsvc.service.store.operation import meta
from tests.support.world import wipe

pytestmark = pytest.mark.looptime(noop_cycles=0)

GROUP = {GROUP_TAG: "db"}
ADMIN = Caller("root", Role.ADMIN, None, "1")
UUID = uuid4()  # every agent derives the same one from the volume's id


class Story:
    """One new volume, and the instances that it visits."""

    def __init__(self, world, encrypted):
        self.world = world
        self.volume = world.ec2.add_volume(tags=GROUP, encrypted=encrypted, new=True)
        self.first, self.second = (world.ec2.add_instance(tags=GROUP) for _ in range(2))

    async def attach(self, instance):
        await self.world.attach(self.volume, instance, caller=agent_of(instance))

    async def visit(self, instance, reporter=None):
        await self.world.attach(self.volume, instance)
        if reporter:
            await self.world.report(instance, self.volume, caller=reporter)
            await self.world.report(instance, caller=reporter)
        await self.world.detach(self.volume, instance)

    async def approve(self, instance):
        await self.world.grant_format(self.volume, instance, approve=True, caller=ADMIN)

    async def answer(self, instance, caller=None, **found):
        """The refusal's text, or "granted"."""
        caller = caller or agent_of(instance)
        try:
            await self.world.grant_format(self.volume, instance, uuid=UUID, caller=caller, **found)
        except Error as error:
            return error.detail
        return "granted"

    async def upgrade_from_0_1_0(self, **history):
        def as_released(tx):
            tx.run(schema.meta.delete().filter_by(key="attachment_history_from"))
            meta.put(tx, "history_from", 0)
            tx.run(schema.known_volumes.delete())
            released = func.json_remove(schema.attachments.c.body, "$.attached_for")
            tx.run(schema.attachments.update().values(body=released))
            if history:
                known_volumes.save(tx, [KnownVolume(self.volume, history=VolumeHistory(**history))])
            meta.bind_to_region(tx, "us-east-1")

        await asyncio.sleep(5)
        self.world.transact(as_released)
        await self.world.crash_and_restart()


def agent_of(instance):
    return Caller(f"agent:{instance}", Role.AGENT, instance, "2")


@pytest.fixture
def begin(start):
    async def begin(encrypted=True):
        world = await start(reconcile_interval=3600)
        await asyncio.sleep(5)
        return Story(world, encrypted)

    return begin


@pytest.mark.parametrize("where", ["first", "second"])
@pytest.mark.parametrize("reporter", ["its agent", "nobody", "an admin"])
@pytest.mark.slow
async def test_an_earlier_attachment_needs_to_have_been_reported(begin, reporter, where):
    story = await begin()
    earlier = getattr(story, where)
    await story.visit(earlier, {"its agent": agent_of(earlier), "an admin": ADMIN}.get(reporter))
    await story.visit(story.second, agent_of(story.second))  # which makes up for nothing
    await story.attach(story.second)

    if reporter != "its agent":
        assert "allow-format" in await story.answer(story.second)
        await story.approve(story.second)
    assert await story.answer(story.second) == "granted"


@pytest.mark.parametrize("use", ["none", "without an agent", "by hand"])
async def test_an_approval_does_not_outlast_a_later_use(begin, use):
    story = await begin()
    await story.visit(story.first)
    await story.approve(story.second)
    if use == "without an agent":
        await story.visit(story.first)
    if use == "by hand":
        await asyncio.sleep(30)
        story.world.ec2.attach_by_hand(story.volume, story.first)
        await story.world.mapping(story.first, fresh=True)
        story.world.ec2.detach_by_hand(story.volume)
    await story.attach(story.second)

    assert (await story.answer(story.second) == "granted") is (use == "none")


async def test_an_approval_does_not_leave_an_instance_that_had_the_volume_by_hand(begin):
    story = await begin(encrypted=False)
    await story.approve(story.first)
    story.world.ec2.attach_by_hand(story.volume, story.first)
    await story.world.mapping(story.first, fresh=True)
    story.world.ec2.detach_by_hand(story.volume)
    await story.attach(story.second)

    assert "allow-format" in await story.answer(story.second, noise=True)
    await story.approve(story.second)
    assert await story.answer(story.second, noise=True) == "granted"


async def test_an_approval_holds_while_an_agent_adopts_the_attachment(begin):
    story = await begin()
    story.world.ec2.attach_by_hand(story.volume, story.first)
    await story.approve(story.first)
    await story.attach(story.first)

    assert await story.answer(story.first) == "granted"


@pytest.mark.parametrize("encrypted", [True, False])
async def test_the_one_format_belongs_to_one_instance_until_an_admin_moves_it(begin, encrypted):
    story = await begin(encrypted)
    await story.attach(story.first)
    assert await story.answer(story.first) == "granted"
    await story.visit(story.first, agent_of(story.first))
    await story.attach(story.second)

    assert "on another instance" in await story.answer(story.second)
    assert "on another instance" in await story.answer(story.second, ADMIN)
    await story.approve(story.second)
    assert await story.answer(story.second) == "granted"


async def test_a_grant_does_not_cover_a_later_attachment_to_the_same_instance(begin):
    story = await begin()
    await story.attach(story.first)
    assert await story.answer(story.first) == "granted"
    await story.visit(story.first, agent_of(story.first))
    await story.visit(story.second)
    await story.attach(story.first)

    assert "allow-format" in await story.answer(story.first)


async def test_no_grant_is_given_for_an_attachment_that_someone_has_replaced(begin):
    story = await begin()
    await story.attach(story.first)
    story.world.ec2.detach_by_hand(story.volume)
    await asyncio.sleep(30)
    story.world.ec2.attach_by_hand(story.volume, story.first)

    assert "does not have it attached" in await story.answer(story.first)


async def test_noise_on_an_unencrypted_volume_always_needs_an_approval(begin):
    story = await begin(encrypted=False)
    await story.attach(story.first)
    assert await story.answer(story.first) == "granted"

    for caller in (None, ADMIN):
        assert "not zeroes" in await story.answer(story.first, caller, noise=True)
    await story.approve(story.first)
    assert await story.answer(story.first, noise=True) == "granted"


async def test_a_volume_from_before_an_upgrade_from_0_1_0_is_not_known_blank(begin):
    story = await begin()
    await story.visit(story.first)
    await story.upgrade_from_0_1_0()
    await story.attach(story.second)

    assert "allow-format" in await story.answer(story.second)


@pytest.mark.parametrize("encrypted", [True, False])
async def test_an_approval_of_0_1_0_answers_only_for_an_encrypted_volume(begin, encrypted):
    """That release stored one for every grant to an admin's token, which an agent may have."""
    story = await begin(encrypted)
    await story.attach(story.first)
    await story.upgrade_from_0_1_0(approved=True)

    answer = await story.answer(story.first, noise=True)

    assert answer == "granted" if encrypted else "allow-format" in answer


async def test_a_database_begun_on_a_slow_clock_knows_no_volume_that_is_older(start):
    world = await start()
    story = Story(world, encrypted=True)
    await asyncio.sleep(60)
    world.step_clock("host", -600)
    world.replica.kill()
    wipe(world.database)
    await world.start()
    await world.ask(lambda it: it.deps.store.write(meta.start_history))
    world.step_clock("host", 600)
    await story.attach(story.first)

    assert "allow-format" in await story.answer(story.first, noise=True)


async def boot_with_a_fast_clock(world, by):
    """The clock is put right once the service has started."""
    world.replica.kill()
    world.step_clock("host", by)
    world.reboot()
    await world.start()
    world.step_clock("host", -by)


@pytest.mark.parametrize("fast_by", [600, 3600])
async def test_a_boot_with_a_fast_clock_changes_nothing_about_which_volumes_are_new(start, fast_by):
    world = await start()
    older = Story(world, encrypted=True)
    await asyncio.sleep(60)
    await world.lose_database()
    await boot_with_a_fast_clock(world, fast_by)
    await asyncio.sleep(5)
    newer = Story(world, encrypted=True)
    await older.attach(older.first)
    await newer.attach(newer.first)

    assert await newer.answer(newer.first, noise=True) == "granted"
    assert "allow-format" in await older.answer(older.first, noise=True)


@pytest.mark.parametrize("moved", [False, True])
async def test_a_grant_of_0_1_0_stays_with_the_attachment_that_was_there(begin, moved):
    story = await begin()
    await story.attach(story.first)
    await story.upgrade_from_0_1_0(format_uuid=str(UUID))
    if moved:
        await story.world.detach(story.volume, story.first)
        await story.attach(story.second)

    answer = await story.answer(story.second if moved else story.first)

    assert "granted already" in answer if moved else answer == "granted"


async def test_an_admin_can_lift_a_sighting_only_once_an_agent_has_found_it_false(begin):
    story = await begin()
    await story.attach(story.first)
    await story.upgrade_from_0_1_0(had_filesystem=True, approved=True)
    with pytest.raises(Error, match="seen with a filesystem"):
        await story.approve(story.first)

    assert "allow-format" in await story.answer(story.first, false_signature=True)
    assert "allow-format" in await story.answer(story.first, ADMIN, false_signature=True)
    await story.approve(story.first)
    assert await story.answer(story.first, false_signature=True) == "granted"

    await story.world.report(story.first, story.volume, filesystems=[story.volume])
    assert "seen with a filesystem" in await story.answer(story.first)
