import pytest

from attachsvc import Client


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
    monkeypatch.setattr("attachsvc.cli.commands.selftest._LONGEST_LAG", 0)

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
