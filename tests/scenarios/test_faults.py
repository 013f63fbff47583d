"""EC2 on a bad day."""

import asyncio

import pytest

from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

FAULTS = ("lose_call", "fail_before", "lose_reply", "fail_after", "garble_reply", "throttle")


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_unanswered_call_is_followed_up_on_the_same_letter(start, fault):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    world.ec2.lag_reads(9)
    for action in ("AttachVolume", "DetachVolume", "DescribeVolumes", "DescribeInstances"):
        getattr(world.ec2, fault)(action)

    attached = await world.attach(volume, instance)
    assert world.truth(volume, instance) == ("attached", attached.device)
    await world.detach(volume, instance)
    assert world.truth(volume, instance) is None

    calls = world.sent("AttachVolume") + world.sent("DetachVolume")
    assert {each.params["Device"] for each in calls} == {attached.device}
    assert len(calls) == (2 if fault in ("lose_reply", "fail_after", "garble_reply") else 4)


@pytest.mark.slow
async def test_volumes_move_back_and_forth_while_reads_go_back_in_time(start):
    world = await start()
    world.ec2.lag_reads(9.5)
    volume, pair = world.ec2.add_volume(), [world.ec2.add_instance() for _ in range(2)]

    for instance in pair * 3 + pair[1:] * 3:
        attached = await world.attach(volume, instance)
        assert world.truth(volume, instance) == ("attached", attached.device)
        await world.detach(volume, instance)
        assert world.truth(volume, instance) is None
        assert await world.entry(volume, instance) is None
    assert not [each for each in world.events() if each.kind in ("drift", "failed")]


@pytest.mark.slow
async def test_an_attach_that_lands_long_after_it_was_withdrawn_is_undone(start):
    world = await start()
    instance, volume, other = (
        world.ec2.add_instance(),
        world.ec2.add_volume(),
        world.ec2.add_volume(),
    )
    world.ec2.land_late("AttachVolume", 800)
    await world.attach(volume, instance, device="f", wait=1)
    await world.detach(volume, instance)
    await world.crash_and_restart()

    assert "may still land" in (await refusal(world.attach(other, instance, device="f"))).detail
    await world.until(lambda: world.truth(volume, instance))
    await world.until(lambda: not world.truth(volume, instance), within=30)


@pytest.mark.parametrize(("down_for", "undone"), [(800, True), (3600, False)])
async def test_a_withdrawn_attach_that_lands_while_the_service_is_down_is_undone(
    start, down_for, undone
):
    """But a long outage looks like a database put back, which may lack a later attach."""
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    world.ec2.land_late("AttachVolume", 300)
    await world.attach(volume, instance, wait=1)
    await world.detach(volume, instance)
    await asyncio.sleep(200)

    await world.crash_and_restart(after=down_for)

    assert world.truth(volume, instance)
    await asyncio.sleep(30)
    assert (world.truth(volume, instance) is None) == undone
    if not undone:
        assert f"attachsvc detach {volume}" in (await world.get(volume, instance)).error.detail
        assert (await world.detach(volume, instance)).state == "detached"


@pytest.mark.slow
async def test_a_late_attach_that_is_reported_mounted_stays_and_says_why(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    world.ec2.land_late("AttachVolume", 300)
    await world.attach(volume, instance, wait=1)
    await world.detach(volume, instance)
    await world.report(instance, volume)

    await asyncio.sleep(400)

    assert not world.sent("DetachVolume")
    entry = await world.entry(volume, instance)
    assert (entry.state, entry.error.code) == ("attached", "volume_mounted")


@pytest.mark.slow
async def test_a_late_detach_cannot_hit_the_next_attachment(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    first = await world.attach(volume, instance)
    world.ec2.land_late("DetachVolume", 300)
    await world.detach(volume, instance)

    assert not (await world.attach(volume, instance, device=first.device, wait=20)).finished
    await world.detach(volume, instance)
    second = await world.attach(volume, instance)
    await asyncio.sleep(400)

    assert world.truth(volume, instance) == ("attached", second.device)


@pytest.mark.slow
async def test_hidden_and_dead_letters_are_skipped_and_stay_quarantined(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    world.ec2.hide_letter(instance, "aa", "ab")
    world.ec2.kill_letter(instance, "ac")

    assert (await world.attach(volume, instance)).letter == "ad"

    await world.crash_and_restart()
    page = await world.service.fleet.quarantine(instance, "", 10)
    assert [each.letter for each in page.items] == ["aa", "ab", "ac"]


@pytest.mark.parametrize(("device", "calls"), [(None, 3), ("f", 1)])
@pytest.mark.slow
async def test_an_attach_that_always_sticks_fails_and_leaves_nothing(start, device, calls):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    world.ec2.hang_attach(times=10)
    await world.attach(volume, instance, device=device, wait=0)

    assert (await world.get(volume, instance, wait=1000)).error.code == "attach_failed"
    assert len(world.sent("AttachVolume")) == calls
    assert world.truth(volume, instance) is None and await world.entry(volume, instance) is None


@pytest.mark.slow
async def test_a_timeout_without_a_read_detaches_nothing(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance, wait=0.8)
    world.ec2.outage = "silent"

    await asyncio.sleep(91)
    assert (await world.entry(volume, instance)).state == "uncertain"
    await asyncio.sleep(1000)
    world.ec2.outage = False

    ended = await world.get(volume, instance)
    assert (ended.state, ended.error, world.sent("DetachVolume")) == ("attached", None, [])


@pytest.mark.slow
async def test_a_withdrawal_outlasts_any_outage(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance, wait=0.8)
    world.ec2.outage = True
    await world.detach(volume, instance, wait=0)
    await asyncio.sleep(700)
    world.ec2.outage = False

    ended = await world.get(volume, instance)
    assert (ended.state, ended.error, world.truth(volume, instance)) == ("detached", None, None)


async def test_a_busy_detach_stays_armed_until_an_admin_forces_it(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    attached = await world.attach(volume, instance)
    world.ec2.hold(volume)

    stuck = await world.detach(volume, instance)
    assert stuck.state == "uncertain" and "unmount" in stuck.waiting_for
    assert not (await world.attach(volume, instance)).finished
    assert [each.params.get("Force") for each in world.sent("DetachVolume")] == [None]

    assert (await world.detach(volume, instance, force=True)).revoked
    assert (await world.attach(volume, instance, restore=True)).letter != attached.letter


async def test_final_refusals_keep_their_aws_code_and_are_not_repeated(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    world.ec2.revoked_keys.add(volume)

    error = await refusal(world.attach(volume, instance))

    [call] = world.sent("AttachVolume")
    assert (error.code, error.aws_code) == ("ec2_refused", "CustomerKeyHasBeenRevoked")
    assert error.aws_request_id == call.request_id


async def test_an_attach_that_ec2_undoes_is_an_error(start):
    world = await start()
    world.ec2.undo_attach()

    error = await refusal(world.attach(world.ec2.add_volume(), world.ec2.add_instance()))

    assert error.code == "attach_failed" and "KMS" in error.detail


@pytest.mark.slow
async def test_requests_wait_out_a_short_outage_and_expire_in_a_long_one(start):
    world = await start()
    instance, early, late = world.ec2.add_instance(), world.ec2.add_volume(), world.ec2.add_volume()
    kept = world.ec2.add_volume(on=instance)
    world.ec2.outage = True
    await world.attach(early, instance, wait=0)
    await world.detach(kept, instance)
    await world.attach(late, instance)
    await asyncio.sleep(10)
    world.ec2.outage = False

    assert (await world.get(late, instance)).state == "attached"
    assert [(await world.get(each, instance)).error.code for each in (early, kept)] == [
        "expired"
    ] * 2
    assert set(world.ec2.data_volumes(instance).values()) == {late, kept}


@pytest.mark.slow
async def test_a_burst_is_never_throttled_and_polling_stops_after_it(start):
    world = await start(reconcile_interval=86400)
    pairs = [(world.ec2.add_volume(), world.ec2.add_instance()) for _ in range(200)]
    began = world.now()

    await asyncio.gather(*(world.attach(*pair) for pair in pairs))

    assert {each.outcome for each in world.ec2.calls} == {"ok"}
    assert len(world.sent("Describe")) <= len(pairs)
    assert len(world.sent("DescribeVolumes")) <= 2 + 5 * (world.now() - began)
    await asyncio.sleep(1)
    calls = len(world.ec2.calls)
    await asyncio.sleep(600)
    assert len(world.ec2.calls) == calls


@pytest.mark.slow
async def test_polling_slows_down_for_what_is_stuck(start):
    world = await start(reconcile_interval=86400)
    instance = world.ec2.add_instance()
    volumes = [world.ec2.add_volume(on=instance) for _ in range(20)]
    for each in volumes:
        world.ec2.hold(each)
        await world.detach(each, instance, wait=0.3)
    await asyncio.sleep(200)
    before = len(world.ec2.calls)

    await asyncio.sleep(100)

    assert 15 <= len(world.ec2.calls) - before <= 45


@pytest.mark.slow
async def test_pacing_backs_off_when_throttled_and_recovers(start):
    world = await start()
    world.ec2.set_bucket("AttachVolume", 2, 1)
    pacer = world.service.deps.ec2.pacers["AttachVolume"]
    full = pacer.rate

    await asyncio.gather(
        *(world.attach(world.ec2.add_volume(), world.ec2.add_instance()) for _ in range(60))
    )

    assert pacer.rate < full / 2
    assert world.ec2.count("AttachVolume", "RequestLimitExceeded") < 70
    await asyncio.sleep(60)
    assert pacer.rate == full
