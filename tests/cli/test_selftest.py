import pytest

from attachsvc import Client
from attachsvc.service.core.calls import Action


def test_it_attaches_checks_and_detaches(cli, ec2):
    instance, volume = ec2.add_instance(), ec2.add_volume()

    done = cli("selftest", instance, volume, "--json")

    steps = {each["step"]: each for each in done.json["steps"]}
    assert list(steps) == ["attach", "check attached", "detach", "check detached"]
    assert steps["attach"]["seconds"] > 0 and "settle_time" in steps["detach"]["detail"]
    assert [each.kind for each in ec2.transitions if each.volume == volume] == ["attach", "detach"]


@pytest.mark.parametrize("here", [True, False])
def test_it_leaves_a_volume_in_use_alone(cli, ec2, here):
    instance = ec2.add_instance()
    holder = instance if here else ec2.add_instance()
    volume = ec2.add_volume(on=holder)

    done = cli("selftest", instance, volume)

    assert done.code == 1 and holder in done.err and "spare volume" in done.err
    assert ec2.attachment(volume, holder).state == "attached"


def test_it_fails_and_cleans_up_if_the_volume_is_not_where_it_was_put(cli, ec2, monkeypatch):
    instance, volume = ec2.add_instance(), ec2.add_volume()
    read = Client.mapping

    def forgetful(*arguments, **options):
        return read(*arguments, **options).model_copy(update={"devices": []})

    monkeypatch.setattr(Client, "mapping", forgetful)
    monkeypatch.setattr("attachsvc.cli.trials.attaching._LONGEST_LAG", 0)

    done = cli("selftest", instance, volume)

    assert done.code == 1
    assert "failed at 'check attached'" in done.err and "Cleaned up" in done.err
    assert not ec2.holders(volume)


def test_it_withdraws_an_attach_that_hangs(cli, ec2, client):
    instance, volume = ec2.add_instance(), ec2.add_volume()
    ec2.hang_attach()

    done = cli("selftest", instance, volume, "--timeout", "0.6")

    assert done.code == 1 and "failed at 'attach'" in done.err
    assert client.attachment(volume, instance, wait=20).state == "detached"
    assert not ec2.holders(volume)


def leftovers(ec2):
    return [*ec2.made_volumes(), *ec2.snapshots()]


@pytest.mark.slow
def test_with_its_own_volumes_it_tries_every_call_and_leaves_nothing(cli, ec2):
    instance = ec2.add_instance(tags={"attachsvc:group": "db"})
    data = ec2.add_volume(on=instance)

    done = cli("selftest", instance, "--create")

    assert done.code == 0 and done.out.endswith("The selftest passed.\n"), done.err
    assert set(Action) <= {each.action for each in ec2.calls}
    created = [str(each.params) for each in ec2.calls if each.action == "CreateVolume"]
    assert len(created) == 2 and all("attachsvc:group" in each for each in created)
    assert not leftovers(ec2) and list(ec2.data_volumes(instance).values()) == [data]


@pytest.mark.slow
def test_it_deletes_what_it_has_made_after_a_refusal(cli, ec2):
    ec2.denied = {"ModifyVolume"}

    done = cli("selftest", ec2.add_instance(), "--create")

    assert done.code == 1 and "failed at 'grow'" in done.err and "Cleaned up" in done.err
    assert not leftovers(ec2)


def test_it_makes_nothing_unasked_or_for_one_who_could_not_delete_it(cli, ec2, client, monkeypatch):
    instance, before = ec2.add_instance(), len(ec2.made_volumes())
    monkeypatch.setenv("ATTACHSVC_TOKEN", client.create_token("operator").token)

    assert cli("selftest", instance).code == 2
    assert cli("selftest", instance, ec2.add_volume(), "--create").code == 2
    refused = cli("selftest", instance, "--create")

    assert refused.code == 5 and "admin" in refused.err and len(ec2.made_volumes()) == before
