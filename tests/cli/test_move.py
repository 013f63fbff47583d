import pytest


@pytest.fixture
def source(ec2):
    return ec2.add_instance()


@pytest.fixture
def volume(ec2, source):
    return ec2.add_volume(on=source)


def assert_refused(done, cause, ec2, volume, source):
    assert done.code == 1
    assert cause in done.err and "nothing was changed" in done.err
    assert ec2.attachment(volume, source).state == "attached"


def test_a_move_can_be_repeated(cli, ec2, source, volume):
    target = ec2.add_instance()

    done, again = cli("move", volume, target), cli("move", volume, target, "--json")

    assert f"detached from {source}" in done.out and f"attached to {target}" in done.out
    assert (done.code, again.code) == (0, 0)
    assert ec2.data_volumes(target) == {again.json["device"]: volume}


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ({"zone": "us-east-1b"}, "zone_mismatch"),
        ({"state": "terminated"}, "instance_terminated"),
        ({"state": "stopping"}, "is stopping"),
        ({"type": "t0.full"}, "instance_full"),
    ],
)
def test_a_target_that_cannot_take_it_detaches_nothing(cli, ec2, source, volume, target, cause):
    ec2.add_type("t0.full", 1)

    assert_refused(cli("move", volume, ec2.add_instance(**target)), cause, ec2, volume, source)


def test_a_mistyped_target_detaches_nothing(cli, ec2, source, volume):
    assert_refused(cli("move", volume, "i-00000000"), "instance_not_found", ec2, volume, source)


def test_a_root_volume_stays(cli, ec2, source):
    root = ec2.root_volume(source)

    assert_refused(cli("move", root, ec2.add_instance()), "root_volume", ec2, root, source)


def test_a_revoked_target_detaches_nothing(cli, ec2, client, source, volume):
    target = ec2.add_instance()
    client.detach(volume, target, ignore_mounted=True, reason="never again")

    assert_refused(cli("move", volume, target), "[revoked]", ec2, volume, source)


def test_a_pause_queues_no_half_of_a_move(cli, ec2, client, source, volume, paused):
    assert_refused(cli("move", volume, ec2.add_instance()), "a drill", ec2, volume, source)
    assert all(each.finished for each in client.volume(volume).attachments)


def test_a_volume_with_several_holders_stays(cli, ec2, source):
    volume = ec2.add_volume(on=source, multi_attach=True)
    ec2.attach_by_hand(volume, other := ec2.add_instance())

    assert_refused(cli("move", volume, ec2.add_instance()), other, ec2, volume, source)


def test_a_failed_second_half_says_where_the_volume_is(cli, ec2, source, volume):
    ec2.refuse("AttachVolume", "UnauthorizedOperation")

    done = cli("move", volume, ec2.add_instance())

    assert done.code == 1 and "UnauthorizedOperation" in done.err
    assert f"{volume} is not attached to any instance" in done.err
    way_back = done.err.split("`")[-2].split()
    assert cli(*way_back[1:]).code == 0
    assert list(ec2.holders(volume)) == [source]


@pytest.mark.slow
def test_a_slow_second_half_says_where_the_volume_is(cli, ec2, source, volume):
    target = ec2.add_instance()
    ec2.hang_attach()

    done = cli("move", volume, target, "--timeout", "1.5")

    assert done.code == 3
    assert f"has left {source}" in done.err and f"being attached to {target}" in done.err


def test_a_slow_first_half_asks_for_no_attach_and_can_be_taken_up(cli, ec2, source, volume):
    target = ec2.add_instance()
    ec2.hold(volume)

    done = cli("move", volume, target, "--timeout", "0.3")

    assert done.code == 3
    assert f"being detached from {source}" in done.err and "No attach was asked for" in done.err
    ec2.release(volume)
    assert cli("move", volume, target).code == 0
    assert list(ec2.holders(volume)) == [target]
