"""The rows of the situation table, on an EC2 that behaves."""

import asyncio

import pytest

from tests.support.ec2sim import DEDICATED, MULTI_CARD, OVERSTATED, XEN
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

NO_VOLUME, NO_INSTANCE = "vol-0123456789abcdef0", "i-0123456789abcdef0"


async def test_an_attach_queues_behind_a_detach_and_both_are_answered(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    first = await world.attach(volume, instance)
    detaching = asyncio.ensure_future(world.detach(volume, instance))
    await world.until(lambda: world.sent("DetachVolume"))

    second = await world.attach(volume, instance)

    assert (await detaching).state == "detached"
    assert world.truth(volume, instance) == ("attached", second.device)
    assert second.generation != first.generation and second.letter != first.letter


async def test_an_attach_waits_for_a_holder_that_is_letting_go(start):
    world = await start()
    old, new = world.ec2.add_instance(), world.ec2.add_instance()
    detached, orphaned = world.ec2.add_volume(on=old), world.ec2.add_volume(on=old)
    await world.detach(detached, old, wait=0)
    assert (await world.attach(detached, new)).state == "attached"

    world.ec2.terminate(old, seconds=40)
    assert "shutting-down" in (await world.attach(orphaned, new, wait=5)).waiting_for
    assert (await world.get(orphaned, new)).state == "attached"
    assert len(world.sent("DetachVolume")) == 1


async def test_a_detach_supersedes_an_attach(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    attaching = asyncio.ensure_future(world.attach(volume, instance))
    await world.until(lambda: world.sent("AttachVolume"))

    await world.detach(volume, instance)

    assert (await refusal(attaching)).code == "superseded"
    assert world.truth(volume, instance) is None


async def test_refusals_name_their_cause_and_change_nothing(start):
    world = await start()
    ec2 = world.ec2
    here, there, ended = (
        ec2.add_instance(),
        ec2.add_instance(),
        ec2.add_instance(state="terminated"),
    )
    mine, free = ec2.add_volume(on=here, device="/dev/sdf"), ec2.add_volume()
    before = await world.mapping(here)
    requests = [
        ("volume_in_use", world.attach(ec2.add_volume(on=there), here)),
        ("volume_in_use", world.attach(ec2.add_volume(managed=True), here)),
        ("zone_mismatch", world.attach(ec2.add_volume(zone="us-east-1b"), here)),
        ("instance_terminated", world.attach(free, ended)),
        ("device_in_use", world.attach(free, here, device="xvdf")),
        ("device_in_use", world.attach(free, here, device="/dev/sda")),
        ("device_mismatch", world.attach(mine, here, device="g")),
        ("invalid_request", world.attach(free, here, device="/dev/nvme1n1")),
        ("volume_not_found", world.attach(NO_VOLUME, here)),
        ("instance_not_found", world.attach(free, NO_INSTANCE)),
        ("root_volume", world.detach(ec2.root_volume(here), here, force=True)),
        ("root_volume", world.detach(ec2.root_volume(there), there)),
    ]

    assert [(await refusal(each)).code for _, each in requests] == [code for code, _ in requests]

    assert world.sent("AttachVolume") == world.sent("DetachVolume") == []
    after = await world.mapping(here)
    outline = [[(e.volume_id, e.state, e.managed) for e in m.devices] for m in (before, after)]
    assert outline[0] == outline[1]


async def test_what_is_not_ready_is_waited_for_with_a_reason(start):
    world = await start()
    instance, volume = (
        world.ec2.add_instance(state="pending"),
        world.ec2.add_volume(state="creating"),
    )

    assert "is pending" in (await world.attach(volume, instance, wait=3)).waiting_for
    world.ec2.set_state(instance, "running")
    assert "is creating" in (await world.get(volume, instance, wait=3)).waiting_for
    world.ec2.set_state(volume, "available")
    assert (await world.get(volume, instance)).state == "attached"


async def test_ids_too_new_to_be_shown_are_not_refused(start):
    world = await start()
    world.ec2.lag_reads(9, at_least=8)
    instance, volume = world.ec2.add_instance(new=True), world.ec2.add_volume(new=True)

    assert (await world.attach(volume, instance)).state == "attached"
    assert (await world.detach(NO_VOLUME, NO_INSTANCE)).state == "detached"


async def test_an_attach_adopts_what_others_attached(start):
    world = await start()
    instance = world.ec2.add_instance()
    volume = world.ec2.add_volume(on=instance, device="/dev/sdk")
    assert not (await world.get(volume, instance)).managed

    adopted = await world.attach(volume, instance)

    assert (adopted.device, adopted.managed) == ("/dev/sdk", True)
    assert world.sent("AttachVolume") == []


async def test_a_late_duplicate_detach_is_refused_by_its_generation(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    old = (await world.attach(volume, instance)).generation
    await world.detach(volume, instance, generation=old)
    await world.attach(volume, instance)

    late = await refusal(world.detach(volume, instance, generation=old))

    assert late.code == "generation_mismatch" and world.truth(volume, instance)


async def test_multi_attach_needs_every_holder_to_ask(start):
    world = await start()
    first, second, third = (world.ec2.add_instance() for _ in range(3))
    shared, private = (world.ec2.add_volume(multi_attach=True) for _ in range(2))
    await world.attach(shared, first, shared=True)
    await world.attach(private, first)

    assert (await world.attach(shared, second, shared=True)).shared
    assert (await refusal(world.attach(shared, third))).code == "volume_in_use"
    assert (await refusal(world.attach(private, second, shared=True))).holder == first


@pytest.mark.slow
async def test_free_slots_count_interfaces_and_work_in_flight(start):
    world = await start(attachment_limits={OVERSTATED: 23})
    kinds = ({"interfaces": 3}, {"interfaces": 3, "type": DEDICATED}, {"type": OVERSTATED})
    instances = [world.ec2.add_instance(**each) for each in kinds]
    assert [(await world.mapping(each)).free_slots for each in instances] == [24, 31, 22]

    volumes = [world.ec2.add_volume() for _ in range(26)]
    attaches = (world.attach(each, instances[0]) for each in volumes)
    replies = await asyncio.gather(*attaches, return_exceptions=True)

    assert [getattr(each, "code", None) for each in replies].count("instance_full") == 2
    assert len(world.sent("AttachVolume")) == 24
    assert (await world.mapping(instances[0])).free_slots == 0


@pytest.mark.slow
async def test_the_largest_instance_is_filled_across_its_cards(start):
    world = await start()
    instance = world.ec2.add_instance(type=MULTI_CARD)

    await asyncio.gather(*(world.attach(world.ec2.add_volume(), instance) for _ in range(127)))

    cards = [each.card or 0 for each in world.ec2.instance(instance).attachments]
    assert cards.count(0) == cards.count(1) == 64


async def test_names_suit_windows_xen_and_compatible_clouds(start):
    world = await start()
    windows = world.ec2.add_instance(windows=True, root="/dev/sda1")
    nitro = await world.attach(world.ec2.add_volume(), windows, device="/dev/sdf")
    xen = await world.attach(world.ec2.add_volume(), world.ec2.add_instance(type=XEN))
    assert nitro.device == "xvdf" and nitro.by_id_path.endswith(nitro.volume_id.replace("-", ""))
    assert xen.by_id_path is None
    await world.close()

    world = await start(device_names=["/dev/vdb"])
    world.ec2.device_names, instance = ["/dev/vdb"], world.ec2.add_instance()
    assert (await world.attach(world.ec2.add_volume(), instance)).device == "/dev/vdb"
    assert (await refusal(world.attach(world.ec2.add_volume(), instance))).code == "instance_full"


async def test_a_pause_survives_a_restart_and_holds_every_call(start):
    world = await start()
    instance, wanted = world.ec2.add_instance(), world.ec2.add_volume()
    unwanted = world.ec2.add_volume(on=instance)
    await world.service.fleet.pause("on-call", "a migration")
    await world.crash_and_restart()

    assert (await world.service.fleet.pause("a script", None)).reason == "a migration"
    assert "paused" in (await world.attach(wanted, instance, wait=60)).waiting_for
    assert "paused" in (await world.detach(unwanted, instance, wait=60)).waiting_for
    assert world.sent("AttachVolume") == world.sent("DetachVolume") == []

    await world.service.fleet.resume("on-call")
    assert (await world.get(wanted, instance)).state == "attached"
    assert (await world.get(unwanted, instance)).state == "detached"


async def test_unfinished_attaches_are_limited_but_a_detach_is_always_taken(start):
    world = await start(max_unfinished=2)
    instance, held = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(held, instance)
    world.ec2.outage = True
    for _ in range(2):
        await world.attach(world.ec2.add_volume(), instance, wait=0)

    assert (await refusal(world.attach(NO_VOLUME, instance))).code == "too_many_requests"
    assert (await world.detach(held, instance, wait=0)).state == "detaching"
