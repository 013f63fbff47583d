"""Volumes found by their tags."""

from tests.support.host import reasons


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


def test_a_file_can_go_from_an_id_to_tags_and_on_to_other_tags(machines, host, converge, ec2):
    old, new = ({"role": f"{name}-{host.instance}"} for name in ("old", "new"))
    first = machines.add_volume({"canary": "first"}, tags=old)
    machines.add_volume({"canary": "second"}, tags=new)
    path = host.want("db", first)
    converge()

    host.want("db", tags=old)
    converge()
    assert (path / "canary").read_text() == "first"

    host.want("db", tags=new)
    converge()
    assert (path / "canary").read_text() == "second" and ec2.holders(first) == []
