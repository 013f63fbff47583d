"""The calls of jobs, on EC2s that others wrote. These ignore client tokens and exclusions."""

import uuid

import pytest

from tests.support.process import run_here
from tests.support.service_thread import ServiceThread

pytestmark = pytest.mark.slow

CLASSES = """[classes.db]
size = 2
max_volumes = 1000
count = 1000
follow_zone = true
tags = { team = "a" }"""


@pytest.fixture(scope="module")
def service(endpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    (config := folder / "service.toml").write_text(CLASSES)
    settings = {"settle_time": 0.2, "reconcile_interval": 600, "attach_timeout": 30}
    with ServiceThread(endpoint, folder, config=config, **settings) as service:
        yield service


def shown(cloud, volume):
    [seen] = cloud.ec2.describe_volumes(VolumeIds=[volume])["Volumes"]
    return seen | {"Tags": {each["Key"]: each["Value"] for each in seen["Tags"]}}


def test_a_volume_is_created_grown_restored_moved_and_deleted(service, cloud):
    client = service.client
    first = client.create_volume("us-east-1a", class_name="db").volume_id
    assert client.change_volume(first, size_gib=3).state == "done"
    [snapshot] = client.create_snapshots(first, tags={"why": "trial"}).snapshot_ids
    [listed] = client.snapshots(first)
    assert (listed.snapshot_id, listed.ours, listed.tags["why"]) == (snapshot, True, "trial")

    second = client.restore_volume(first, snapshot).volume_id
    third = client.move_volume(second, "us-east-1b").volume_id

    live = shown(cloud, third)
    assert (live["AvailabilityZone"], live["Size"], live["Encrypted"]) == ("us-east-1b", 3, True)
    assert (live["Tags"]["team"], live["Tags"]["attachsvc:replaces"]) == ("a", second)
    assert client.delete_snapshot(snapshot, reason="a trial").state == "done"
    assert client.delete_volume(first, reason="a trial").state == "done"
    assert not list(client.snapshots(first))
    assert first not in [each["VolumeId"] for each in cloud.ec2.describe_volumes()["Volumes"]]


def test_a_claim_with_a_class_creates_its_volume(service, cloud):
    instance, tags = cloud.add_instance(), {"role": str(uuid.uuid4())}

    claimed = service.client.claim("data", instance, tags, unique=True, class_name="db")

    assert cloud.holders(claimed.volume_id) == {instance: claimed.device}
    assert shown(cloud, claimed.volume_id)["Tags"].items() >= tags.items()


def test_the_selftest_passes_on_volumes_of_its_own(service, cloud):
    done = run_here("selftest", cloud.add_instance(), "--create", "--timeout=60", env=service.env)

    assert done.returncode == 0, done.stderr
    named = [{"Name": "tag:Name", "Values": ["attachsvc-selftest"]}]
    assert not cloud.ec2.describe_volumes(Filters=named)["Volumes"]
    assert not cloud.ec2.describe_snapshots(Filters=named)["Snapshots"]
