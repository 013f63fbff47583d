"""Volumes found by their tags."""

import pytest

from attachsvc.agent.host.mount_table import read_mount_table
from tests.support.environment import eventually
from tests.support.host import reasons


@pytest.mark.slow
def test_workloads_with_the_same_tags_share_one_volume(machines, host, converge, ec2):
    tags = {"role": host.instance}
    volume = machines.add_volume({"canary": "alive"}, tags=tags)
    first, second = host.want("first", tags=tags), host.want("second", tags=tags)
    converge()
    assert (first / "canary").read_text() == (second / "canary").read_text() == "alive"

    host.drop("first")
    converge()
    assert ec2.holders(volume) == [host.instance]

    host.drop("second")
    converge()
    assert ec2.holders(volume) == []


@pytest.mark.slow
def test_each_path_keeps_its_own_volume_of_a_pool_across_a_reboot(machines, host, converge, away):
    tags = {"pool": host.instance}
    for name in "xyz":
        machines.add_volume({"canary": name}, tags=tags)
    paths = [host.want(name, tags=tags, pool=True) for name in "ab"]
    converge()
    before = [(path / "canary").read_text() for path in paths]
    assert len(set(before)) == 2

    host.reboot()
    converge(through=away)
    converge()

    assert [(path / "canary").read_text() for path in paths] == before


def test_a_restored_copy_with_the_same_tags_stops_the_claim(machines, host, converge, ec2):
    tags = {"role": host.instance}
    original, copy = (machines.add_volume({}, tags=tags) for _ in range(2))
    host.want("db", tags=tags)

    status = converge(expect=False)

    assert original in reasons(status) and copy in reasons(status)
    assert ec2.data_volumes(host.instance) == {}
    host.drop("db")
    converge()


@pytest.mark.slow
def test_a_file_can_go_from_an_id_to_tags_and_on_to_other_tags(machines, host, converge, ec2):
    old, new = ({"role": f"{name}-{host.instance}"} for name in ("old", "new"))
    first = machines.add_volume({"canary": "first"}, tags=old)
    machines.add_volume({"canary": "second"}, tags=new)
    path = host.want("db", first)
    converge()

    host.want("db", tags=old)
    with (path / "canary").open():
        converge()
    assert (path / "canary").read_text() == "first"

    host.want("db", tags=new)
    converge()
    assert (path / "canary").read_text() == "second" and ec2.holders(first) == []


def test_losing_only_the_record_of_a_claim_unmounts_nothing(machines, host, converge, away):
    tags = {"role": host.instance}
    machines.add_volume({}, tags=tags)
    host.want("db", tags=tags)
    converge()
    before = read_mount_table().below(str(host.root))
    (record,) = host.folders.records.glob("tags-*.json")
    record.write_text("")

    converge(through=away, expect=False, until="no answer")
    assert read_mount_table().below(str(host.root)) == before

    converge()
    assert read_mount_table().below(str(host.root)) == before


def test_a_pool_does_not_put_a_second_workload_on_a_volume_that_is_here_by_its_id(
    machines, host, converge
):
    tags = {"pool": host.instance}
    by_id = host.want("by-id", machines.add_volume({}, tags=tags))
    converge()

    pooled = host.want("pooled", tags=tags, pool=True)

    converge(expect=False, until="another path already has")
    assert by_id in host.mounts() and pooled not in host.mounts()
    host.drop("pooled")
    converge()


@pytest.mark.slow
def test_a_path_gets_its_own_volume_of_a_pool_back_after_its_claim_has_ended(
    machines, host, converge, client, ec2
):
    tags = {"pool": host.instance}
    own = machines.add_volume({"canary": "own"}, tags=tags)
    path = host.want("db", tags=tags, pool=True)
    converge()
    machines.add_volume({"canary": "first in order"}, tags=tags, id="vol-00000000000000001")
    host.power_off()
    ec2.detach_by_hand(own)
    eventually(lambda: client.reconcile(host.instance).drift)

    converge()

    assert (path / "canary").read_text() == "own"
