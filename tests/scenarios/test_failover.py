"""Reports, overrides and takeover: a volume moves on evidence, never on the passing of time."""

import asyncio

import pytest

from attachsvc.common.access import Caller, Role
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


async def mounted(world):
    old, new, volume = world.ec2.add_instance(), world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, old)
    assert (await world.report(old, volume)).mountable == [volume]
    return old, new, volume


async def test_a_silent_agent_keeps_its_volume(start):
    world = await start(reconcile_interval=3600)
    old, new, volume = await mounted(world)
    await world.crash_and_restart(after=7 * 86400)

    assert (await refusal(world.detach(volume, old))).code == "volume_mounted"
    assert (await refusal(world.attach(volume, new, takeover=True))).holder == old
    assert (await world.service.fleet.status()).unheard_agents == 1
    await asyncio.sleep(181)
    assert (await world.service.fleet.status()).silent_agents == 1

    await world.report(old)
    assert (await world.detach(volume, old)).state == "detached"


async def test_a_pending_detach_and_a_report_exclude_each_other(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance)
    await world.detach(volume, instance, wait=0)

    assert (await world.report(instance, volume)).mountable == []


async def test_a_delayed_report_cannot_replace_a_newer_one(start):
    world = await start()
    old, _, volume = await mounted(world)
    revision = (await world.report(old, volume)).revision
    await world.report(old, volume, revision=revision)

    assert (await refusal(world.report(old, revision=revision))).code == "revision_mismatch"
    assert (await refusal(world.detach(volume, old))).code == "volume_mounted"


async def test_an_operator_who_reports_in_the_agents_place_is_on_the_record(start):
    world = await start()
    old, _, volume = await mounted(world)

    await world.report(old, caller=Caller("deploy", Role.OPERATOR, token_id="1"))

    last = world.events()[-1]
    assert (last.kind, last.actor, last.volume_id) == ("report_overruled", "deploy", volume)


async def test_an_override_revokes_the_pair_until_it_is_restored(start):
    world = await start()
    old, _, volume = await mounted(world)
    assert (
        await refusal(world.detach(volume, old, override=True, reason=None))
    ).code == "invalid_request"

    await world.detach(volume, old, override=True)

    assert not world.sent("DetachVolume")[0].params.get("Force")
    assert (await refusal(world.attach(volume, old))).code == "revoked"
    assert not (await world.attach(volume, old, restore=True)).revoked


@pytest.mark.parametrize("how", ["takeover", "detach"])
async def test_a_stopped_holder_is_relieved_after_two_reads(start, how):
    world = await start()
    old, new, volume = await mounted(world)
    world.ec2.stop(old)
    stopped_at = world.now()
    assert (await refusal(world.attach(volume, new))).code == "volume_in_use"

    await (
        world.detach(volume, old) if how == "detach" else world.attach(volume, new, takeover=True)
    )

    [call] = world.sent("DetachVolume")
    assert call.at >= stopped_at + 10 and not call.params.get("Force")
    assert world.ec2.holders(volume) == ([] if how == "detach" else [new])


@pytest.mark.parametrize("trouble", ["hibernated", "restarted", "no room", "withdrawn", "stale"])
async def test_a_takeover_that_is_not_safe_or_of_no_use_detaches_nothing(start, trouble):
    world = await start(attachment_limits={"*": 2})
    old, new, volume = await mounted(world)
    world.ec2.stop(old, hibernate=trouble == "hibernated")
    if trouble == "restarted":
        world.ec2.after(5, world.ec2.start, old)
    elif trouble == "no room":
        world.ec2.add_volume(on=new)
    elif trouble == "stale":  # it runs again, but reads still show it stopped
        await asyncio.sleep(30)
        world.ec2.start(old)
        world.ec2.lag_reads(9, at_least=9)

    taking = asyncio.ensure_future(world.attach(volume, new, takeover=True))
    if trouble == "withdrawn":
        await asyncio.sleep(3)
        await world.detach(volume, new)

    codes = {"no room": "instance_full", "withdrawn": "superseded"}
    assert (await refusal(taking)).code == codes.get(trouble, "volume_in_use")
    await asyncio.sleep(60)
    assert world.sent("DetachVolume") == []


async def test_a_takeover_that_is_asked_for_again_proves_anew_that_the_holder_is_down(start):
    world = await start()
    old, new, volume = await mounted(world)
    world.ec2.stop(old)
    world.ec2.fail_before("DetachVolume")
    await world.attach(volume, new, takeover=True, wait=0)
    await world.until(lambda: world.sent("DetachVolume"))
    await world.detach(volume, new)
    world.ec2.start(old)
    await asyncio.sleep(60)
    world.ec2.stop(old)
    stopped_again_at = world.now()

    await world.attach(volume, new, takeover=True)

    _, repeated = world.sent("DetachVolume")
    assert repeated.at >= stopped_again_at + 10


async def test_a_root_volume_is_never_taken_over(start):
    world = await start()
    old, new = world.ec2.add_instance(state="stopped"), world.ec2.add_instance()

    error = await refusal(world.attach(world.ec2.root_volume(old), new, takeover=True))

    assert error.code == "root_volume"


async def test_of_two_takeovers_one_wins(start):
    world = await start()
    old, new, volume = await mounted(world)
    world.ec2.stop(old)
    rivals = [new, world.ec2.add_instance()]

    takeovers = (world.attach(volume, each, takeover=True) for each in rivals)
    replies = await asyncio.gather(*takeovers, return_exceptions=True)

    assert sorted(getattr(each, "code", "won") for each in replies) == ["volume_in_use", "won"]
    assert len(world.sent("DetachVolume")) == 1


async def test_the_first_report_after_a_lost_database_protects_and_allows_its_mounts(start):
    world = await start()
    old, _, volume = await mounted(world)
    await world.lose_database()

    assert (await world.report(old, volume)).mountable == [volume]
    assert (await refusal(world.detach(volume, old))).code == "volume_mounted"


def attach_by_hand_once_it_is_gone(world, volume, instance):
    """Sooner than any read can show the two apart."""
    [call] = world.sent("DetachVolume")
    world.ec2.after(
        call.at + 1.001 - world.now(), world.ec2.attach_by_hand, volume, instance, "/dev/sdk"
    )


async def test_a_takeover_names_the_holder_that_someone_has_given_the_volume_back_to(start):
    world = await start()
    old, new, volume = await mounted(world)
    world.ec2.stop(old)
    world.ec2.detach_seconds = 1
    taking = asyncio.ensure_future(refusal(world.attach(volume, new, takeover=True)))
    await world.until(lambda: world.sent("DetachVolume"))

    attach_by_hand_once_it_is_gone(world, volume, old)

    error = await taking
    assert (error.code, error.holder) == ("volume_in_use", old)
    assert len(world.sent("DetachVolume")) == 1


async def test_a_stuck_attach_succeeds_if_someone_attaches_the_volume_by_hand(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    world.ec2.kill_letter(instance, "aa")
    world.ec2.detach_seconds = 1
    attaching = asyncio.ensure_future(world.attach(volume, instance, wait=3000))
    await world.until(lambda: world.sent("DetachVolume"))

    attach_by_hand_once_it_is_gone(world, volume, instance)

    attached = await attaching
    assert (attached.state, attached.device) == ("attached", "/dev/sdk")
    assert len(world.sent("AttachVolume")) == len(world.sent("DetachVolume")) == 1
