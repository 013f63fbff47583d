from uuid import uuid4

import pytest

from attachsvc import Client, Error


def test_attach_then_detach_without_naming_the_holder(cli, ec2):
    instance, volume = ec2.add_instance(), ec2.add_volume()

    attached = cli("attach", f" AWS://us-east-1a/{volume.upper()}", instance, "--device", "sdf")

    assert ec2.data_volumes(instance) == {"/dev/sdf": volume}
    assert (attached.code, attached.err) == (0, "")
    assert f"{volume} is attached to {instance} at /dev/sdf\n" in attached.out
    assert "/dev/disk/by-id/" in attached.out

    detached = cli("detach", volume, "--json")

    assert (detached.json["instance_id"], detached.json["state"]) == (instance, "detached")
    assert not ec2.holders(volume)


def test_detaching_what_nobody_holds_is_done_already(cli, ec2):
    volume = ec2.add_volume()

    done = cli("detach", volume)

    assert (done.code, done.out) == (0, f"{volume} is not attached to any instance\n")
    assert cli("detach", volume, "--json").json["state"] == "detached"


def test_detach_does_not_choose_among_several_holders(cli, ec2):
    volume, holders = ec2.add_volume(multi_attach=True), [ec2.add_instance(), ec2.add_instance()]
    for each in holders:
        assert cli("attach", volume, each, "--shared").code == 0

    done = cli("detach", volume)

    assert done.code == 2
    assert all(each in done.err for each in holders)
    assert sorted(ec2.holders(volume)) == sorted(holders)


def test_a_held_volume_is_refused_unless_taken_over(cli, ec2):
    holder, instance = ec2.add_instance(state="stopped"), ec2.add_instance()
    volume = ec2.add_volume(on=holder)

    refused = cli("attach", volume, instance, "--json")

    assert (refused.code, refused.json["code"]) == (1, "volume_in_use")
    assert refused.json["holder"] == holder
    assert refused.err.endswith("[volume_in_use]\n") and refused.err.count("\n") == 1
    assert cli("attach", volume, instance, "--takeover").code == 0
    assert list(ec2.holders(volume)) == [instance]


def test_a_detach_meant_for_another_generation_is_refused(cli, ec2, client):
    instance, volume = ec2.add_instance(), ec2.add_volume()
    client.attach(volume, instance)

    done = cli("detach", volume, "--generation", "older", "--json")

    assert done.json["code"] == "generation_mismatch"
    assert ec2.holders(volume)


def test_an_override_revokes_until_restored(cli, ec2, client):
    instance, volume = ec2.add_instance(), ec2.add_volume()
    client.attach(volume, instance)
    client.report(instance, [volume])
    assert cli("detach", volume, "--json").json["code"] == "volume_mounted"

    done = cli("detach", volume, instance, "--ignore-mounted", "--reason", "the agent is dead")

    assert done.code == 0 and "--restore" in done.out
    assert not ec2.holders(volume)
    assert cli("attach", volume, instance, "--json").json["code"] == "revoked"
    assert cli("attach", volume, instance, "--restore").code == 0


@pytest.mark.parametrize("flag", ["--force", "--ignore-mounted"])
def test_an_override_needs_the_instance_and_a_reason(cli, ec2, flag):
    instance = ec2.add_instance()
    volume = ec2.add_volume(on=instance)

    no_instance = cli("detach", volume, flag, "--reason", "why not")
    no_reason = cli("detach", volume, instance, flag, "--reason", " ")

    assert no_instance.code == 2 and "needs INSTANCE" in no_instance.err
    assert no_reason.code == 2 and "needs --reason" in no_reason.err
    assert ec2.holders(volume)


def test_a_timeout_says_what_is_awaited_and_cancels_nothing(cli, ec2, client):
    instance, volume = ec2.add_instance(state="pending"), ec2.add_volume()

    done = cli("attach", volume, instance, "--timeout", "500ms", "--json")

    assert (done.code, done.json["code"]) == (3, "still_going")
    assert "pending" in done.err and "pending" in done.json["attachment"]["waiting_for"]
    ec2.set_state(instance, "running")
    assert client.attachment(volume, instance, wait=20).state == "attached"


def test_an_attach_that_fails_after_the_first_reply_is_not_started_over(cli, ec2):
    instance, volume = ec2.add_instance(), ec2.add_volume()
    ec2.set_times(volume, attach=1.2)
    ec2.undo_attach()

    done = cli("attach", volume, instance)

    assert done.code == 1 and "[attach_failed" in done.err
    assert not ec2.holders(volume)


def test_allow_format_lets_an_agent_format_a_doubtful_volume(cli, ec2, service):
    group = {"attachsvc:group": "db"}
    instance, volume = ec2.add_instance(tags=group), ec2.add_volume(encrypted=True, tags=group)
    token = cli("token", "create", "--role", "agent", "--instance", instance).out.strip()
    with Client(service.url, token=token) as agent:
        agent.attach(volume, instance)
        with pytest.raises(Error, match="allow-format"):
            agent.grant_format(volume, instance, uuid4())

        assert cli("allow-format", volume, instance).code == 0

        assert agent.grant_format(volume, instance, uuid4()).approved


def test_a_detach_from_the_wrong_instance_says_where_the_volume_is(cli, ec2):
    holder, other = ec2.add_instance(), ec2.add_instance()
    volume = ec2.add_volume(on=holder)

    wrong, right = cli("detach", volume, other), cli("detach", volume, holder)

    assert wrong.code == 0 and f"But {volume} is attached to {holder}" in wrong.out
    assert right.out == f"{volume} is detached from {holder}\n"


def test_a_detach_of_a_mistyped_volume_says_that_ec2_does_not_know_it(cli, ec2):
    done = cli("detach", "vol-00000000", ec2.add_instance())

    assert done.code == 0 and "But EC2 does not know vol-00000000" in done.out
