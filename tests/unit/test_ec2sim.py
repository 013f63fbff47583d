"""The EC2 simulator, read through botocore's own parser so that its XML is held to EC2's model."""

import asyncio
import functools
import socket

import boto3
import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import create_parser

from attachsvc.service.ec2.transport import NoReply
from tests.support.ec2sim import (
    DEDICATED,
    MULTI_CARD,
    OVERSTATED,
    SHARED,
    XEN,
    Ec2Sim,
    SimServer,
    SimTransport,
)
from tests.support.environment import eventually

START = 1_700_000_000.25
UNKNOWN = "vol-0123456789abcdef0"


@functools.cache
def aws():
    return botocore.session.get_session()


@functools.cache
def output_shape(action):
    return aws().get_service_model("ec2").operation_model(action).output_shape


class Cloud:
    """A simulator with one instance and one volume, on a clock that the test moves."""

    def __init__(self, seed=0):
        self.time = START
        self.ec2 = Ec2Sim(lambda: self.time, seed, attach_seconds=2, detach_seconds=3)
        self.instance, self.volume = self.ec2.add_instance(), self.ec2.add_volume()

    def call(self, action, **params):
        status, body = self.ec2.call(action, params)
        reply = {"status_code": status, "body": body, "headers": {}}
        return create_parser("ec2").parse(reply, output_shape(action))

    def outcome(self, action, **params):
        self.ec2.call(action, params)
        return self.ec2.calls[-1].outcome

    def attach(self, device="/dev/sdf", **params):
        pair = {"VolumeId": self.volume, "InstanceId": self.instance}
        return self.outcome("AttachVolume", Device=device, **pair | params)

    def detach(self, **params):
        pair = {"VolumeId": self.volume, "InstanceId": self.instance}
        return self.outcome("DetachVolume", **pair | params)

    def state_after(self, seconds):
        self.time += seconds
        attachment = self.ec2.attachment(self.volume, self.instance)
        return attachment and attachment.state

    def described_instance(self, instance=None):
        reply = self.call("DescribeInstances", InstanceIds=[instance or self.instance])
        return reply["Reservations"][0]["Instances"][0]

    def described_volume(self, volume=None):
        return self.call("DescribeVolumes", VolumeIds=[volume or self.volume])["Volumes"][0]

    def matching(self, name, *values):
        reply = self.call("DescribeVolumes", Filters=[{"Name": name, "Values": values}])
        return [each["VolumeId"] for each in reply["Volumes"]]


@pytest.fixture
def cloud():
    return Cloud()


def test_transitions_take_time_and_are_stamped_with_their_due_time(cloud):
    ec2, volume, instance, seen = cloud.ec2, cloud.volume, cloud.instance, []
    ec2.on_attached = ec2.on_detached = lambda *pair: seen.append(ec2.holders(pair[0]))
    assert cloud.attach() == "ok"
    assert [cloud.state_after(1.5), cloud.state_after(98.5)] == ["attaching", "attached"]
    assert cloud.detach() == "ok"
    assert [cloud.state_after(2), cloud.state_after(50)] == ["detaching", None]

    assert [(since - START, each and each.state) for since, each in ec2.history(volume, instance)][
        1:
    ] == [(0, "attaching"), (2, "attached"), (100, "detaching"), (103, None)]
    assert [(each.kind, each.seconds) for each in ec2.transitions] == [("attach", 2), ("detach", 3)]
    assert ec2.data_volumes(instance, at=START + 50) == {"/dev/sdf": volume}
    assert seen == [[instance], []]


def test_attach_time_has_milliseconds_only_in_the_reply(cloud):
    params = {"VolumeId": cloud.volume, "InstanceId": cloud.instance, "Device": "/dev/sdf"}
    assert cloud.call("AttachVolume", **params)["AttachTime"].timestamp() == START
    assert cloud.described_volume()["Attachments"][0]["AttachTime"].timestamp() == int(START)


def test_attach_refusals(cloud):
    ec2 = cloud.ec2
    ec2.hide_letter(cloud.instance, "sdb")
    ec2.add_volume(on=cloud.instance, device="/dev/xvdg")
    assert cloud.attach(VolumeId=UNKNOWN) == "InvalidVolume.NotFound"
    assert cloud.attach(VolumeId=ec2.add_volume(zone="us-east-1b")) == "InvalidVolume.ZoneMismatch"
    assert cloud.attach(VolumeId=ec2.add_volume(state="creating")) == "IncorrectState"
    assert cloud.attach(VolumeId=ec2.add_volume(managed=True)) == "VolumeInUse"
    assert cloud.attach(InstanceId=ec2.add_instance(state="pending")) == "IncorrectState"
    assert cloud.attach(DryRun=True) == "DryRunOperation"
    for device in ("/dev/xvdb", "/dev/xvdg", "/dev/sdg", "/dev/sdba", "xvdf"):
        assert cloud.attach(device) == "InvalidParameterValue"
    kinds = [each.kind for each in ec2.violations]
    assert kinds == ["second_spelling", "illegal_device", "illegal_device"]
    ec2.revoked_keys.add(cloud.volume)
    assert cloud.attach() == "CustomerKeyHasBeenRevoked"
    ec2.denied.add("AttachVolume")
    assert cloud.attach() == "UnauthorizedOperation"
    assert not any(each.took_effect for each in ec2.calls)


def test_windows_and_compatible_clouds_have_their_own_names(cloud):
    windows = cloud.ec2.add_instance(windows=True, root="/dev/sda1")
    assert cloud.described_instance(windows)["Platform"] == "windows"
    assert cloud.attach("/dev/xvdf", InstanceId=windows) == "InvalidParameterValue"
    assert cloud.attach("xvdf", InstanceId=windows) == "ok"
    cloud.ec2.device_names, cloud.volume = ["/dev/vdb"], cloud.ec2.add_volume()
    assert [cloud.attach("/dev/sdf"), cloud.attach("/dev/vdb")] == ["InvalidParameterValue", "ok"]


def test_detach_refusals(cloud):
    assert cloud.detach() == "IncorrectState"
    cloud.ec2.attach_by_hand(cloud.volume, cloud.instance, "/dev/sdf")
    assert cloud.detach(InstanceId=cloud.ec2.add_instance()) == "InvalidAttachment.NotFound"
    assert cloud.detach(Device="/dev/sdg") == "InvalidAttachment.NotFound"
    assert cloud.detach(VolumeId=cloud.ec2.root_volume(cloud.instance)) == "IncorrectState"
    assert cloud.outcome("DetachVolume", VolumeId=cloud.volume) == "ok"
    kinds = [each.kind for each in cloud.ec2.violations]
    assert kinds == ["root_detach", "detach_without_instance"]


@pytest.mark.parametrize(
    ("type", "published", "room"),
    [(SHARED, 27, 24), (DEDICATED, 32, 31), (XEN, 40, 39), (OVERSTATED, 31, 20)],
)
def test_attachment_limits(cloud, type, published, room):
    cloud.instance = cloud.ec2.add_instance(type=type, interfaces=3)
    for _ in range(room - 1):
        cloud.ec2.add_volume(on=cloud.instance)
    (described,) = cloud.call("DescribeInstanceTypes", InstanceTypes=[type])["InstanceTypes"]
    assert described["EbsInfo"]["MaximumEbsAttachments"] == published
    assert len(cloud.described_instance()["NetworkInterfaces"]) == 3
    assert cloud.attach("/dev/xvdaa", VolumeId=cloud.ec2.add_volume()) == "ok"
    assert cloud.attach("/dev/xvdab") == "AttachmentLimitExceeded"
    cloud.ec2.when_full = "hang"
    assert (cloud.attach("/dev/xvdab"), cloud.state_after(999)) == ("ok", "attaching")


def test_each_card_has_its_share_of_the_limit(cloud):
    cloud.instance = cloud.ec2.add_instance(type=MULTI_CARD)
    for _ in range(63):
        cloud.ec2.add_volume(on=cloud.instance)
    (described,) = cloud.call("DescribeInstanceTypes", InstanceTypes=[MULTI_CARD])["InstanceTypes"]
    assert described["EbsInfo"]["MaximumEbsCards"] == 2
    outcomes = [cloud.attach("/dev/xvdaa", EbsCardIndex=card) for card in (0, 2, 1)]
    assert outcomes == ["AttachmentLimitExceeded", "InvalidParameterValue", "ok"]
    assert cloud.described_volume()["Attachments"][0]["EbsCardIndex"] == 1
    assert cloud.described_instance()["BlockDeviceMappings"][-1]["Ebs"]["EbsCardIndex"] == 1


def test_a_held_disk_is_busy_until_released(cloud):
    cloud.ec2.detached_lingers = 5
    cloud.ec2.attach_by_hand(cloud.volume, cloud.instance)
    cloud.ec2.hold(cloud.volume)
    cloud.detach()
    assert cloud.state_after(999) == "busy"
    assert cloud.described_instance()["BlockDeviceMappings"][-1]["Ebs"]["Status"] == "attached"
    cloud.ec2.release(cloud.volume)
    assert [each["State"] for each in cloud.described_volume()["Attachments"]] == ["detached"]
    assert cloud.state_after(5) is None
    assert cloud.described_volume()["Attachments"] == []


def test_a_forced_detach_kills_the_letter_until_the_instance_stops(cloud):
    cloud.ec2.attach_by_hand(cloud.volume, cloud.instance, "/dev/sdf")
    cloud.ec2.hold(cloud.volume)
    assert (cloud.detach(Force=True), cloud.state_after(3)) == ("ok", None)
    assert (cloud.attach("/dev/xvdf"), cloud.state_after(999)) == ("ok", "attaching")
    assert (cloud.detach(), cloud.state_after(3)) == ("ok", None)
    cloud.ec2.stop(cloud.instance)
    assert (cloud.attach(), cloud.state_after(2)) == ("ok", "attached")


def test_an_attach_can_be_undone_or_hang_until_calm(cloud):
    cloud.ec2.undo_attach()
    cloud.ec2.hang_attach()
    assert (cloud.attach(), cloud.state_after(1), cloud.state_after(1)) == ("ok", "attaching", None)
    assert (cloud.attach(), cloud.state_after(999)) == ("ok", "attaching")
    cloud.ec2.calm()
    assert cloud.state_after(0) == "attached"


def test_an_instance_hibernates_terminates_and_vanishes(cloud):
    ec2, instance = cloud.ec2, cloud.instance
    ec2.attach_by_hand(cloud.volume, instance)
    ec2.stop(instance, seconds=5, hibernate=True)
    assert (ec2.instance_state(instance), cloud.state_after(5)) == ("stopping", "attached")
    described = cloud.described_instance()
    assert described["State"]["Name"] == "stopped" and not ec2.is_down(instance)
    assert described["StateReason"]["Code"] == "Client.UserInitiatedHibernate"
    ec2.terminate(instance)
    assert cloud.described_volume()["State"] == "available"
    ec2.vanish(instance)
    assert cloud.call("DescribeInstances")["Reservations"] == []
    assert ec2.instance_state(instance, at=START + 1) == "stopping"


@pytest.mark.parametrize(
    ("fault", "works"),
    [
        ("lose_call", False),
        ("fail_before", False),
        ("lose_reply", True),
        ("fail_after", True),
        ("garble_reply", True),
    ],
)
def test_a_call_without_an_answer_may_have_worked(cloud, fault, works):
    getattr(cloud.ec2, fault)("AttachVolume")
    cloud.attach()
    assert cloud.state_after(2) == ("attached" if works else None)
    assert cloud.attach() == ("VolumeInUse" if works else "ok")
    assert [each.answered for each in cloud.ec2.calls] == [False, True]


def test_a_late_call_meets_the_state_of_its_own_moment(cloud):
    cloud.ec2.land_late("DetachVolume", 20)
    assert cloud.detach() == "pending"
    cloud.attach()
    assert [cloud.state_after(19), cloud.state_after(99)] == ["attached", None]
    assert cloud.ec2.calls[0].landed_at == START + 20


def test_lagging_reads_go_backwards_and_miss_only_what_is_new(cloud):
    old, new = cloud.ec2.add_volume(on=cloud.instance), cloud.ec2.add_volume(new=True)
    cloud.ec2.lag_reads(10)
    cloud.time += 5
    reads = [cloud.matching("volume-id", old, new) for _ in range(20)]
    assert [old] in reads[reads.index([old, new]) :]
    assert all(old in cloud.matching("attachment.instance-id", cloud.instance) for _ in range(20))


def test_each_action_has_a_bucket(cloud):
    for _ in range(52):
        cloud.detach()
    cloud.time += 1
    for _ in range(6):
        cloud.detach()
    assert cloud.ec2.count("DetachVolume", "RequestLimitExceeded") == 3
    assert cloud.attach() == "ok"


def test_filters(cloud):
    star, other = (cloud.ec2.add_volume(tags={"role": role}) for role in ("a*<", "abc<"))
    assert cloud.matching("tag:role", "a*<") == [star, other]
    assert cloud.matching("tag:role", r"a\*<") == [star]
    assert cloud.matching("tag:role", "a?c<", "b") == [other]
    assert cloud.matching("volume-id", UNKNOWN, cloud.instance, star, star) == [star]
    assert cloud.matching("status", "in-use") == [cloud.ec2.root_volume(cloud.instance)]
    assert cloud.described_volume(star)["Tags"] == [{"Key": "role", "Value": "a*<"}]


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"VolumeIds": [UNKNOWN]}, "InvalidVolume.NotFound"),
        ({"VolumeIds": [UNKNOWN], "MaxResults": 5}, "InvalidParameterCombination"),
        ({"MaxResults": 4}, "InvalidParameterValue"),
        ({"Filters": [{"Name": "volume-id", "Values": [UNKNOWN] * 201}]}, "FilterLimitExceeded"),
        ({"Filters": [{"Name": "colour", "Values": ["red"]}]}, "InvalidParameterValue"),
    ],
)
def test_describe_refusals(cloud, params, code):
    assert cloud.call("DescribeVolumes", **params)["Error"]["Code"] == code


def test_short_and_empty_pages_still_list_everything_once(cloud):
    volumes = [cloud.ec2.add_volume(tags={"a": "b"}) for _ in range(30)]
    cloud.ec2.chances = {"short_page": 0.5, "empty_page": 0.5}
    params, pages = {"MaxResults": 5, "Filters": [{"Name": "tag:a", "Values": ["b"]}]}, []
    while params.get("NextToken", True):
        reply = cloud.call("DescribeVolumes", **params)
        pages.append([each["VolumeId"] for each in reply["Volumes"]])
        params["NextToken"] = reply.get("NextToken")
    assert [each for page in pages for each in page] == volumes
    assert {0, 5} < set(map(len, pages))


def test_a_seed_decides_everything():
    def run(seed):
        cloud = Cloud(seed)
        cloud.ec2.chances = {"land_late": 0.2, "lose_reply": 0.2, "undo_attach": 0.2}
        for _ in range(20):
            cloud.attach(), cloud.state_after(4), cloud.detach(), cloud.state_after(4)
        return cloud.ec2.calls, cloud.ec2.transitions

    assert run(1) == run(1) != run(2)


def test_a_realistic_instance_is_about_5_kb(cloud):
    cloud.ec2.realistic = True
    for _ in range(5):
        cloud.ec2.add_volume(on=cloud.instance)
    assert 4500 < len(cloud.ec2.call("DescribeInstances", {})[1]) < 5500
    assert cloud.described_instance()["NetworkInterfaces"][0]["Groups"][0]["GroupName"]


@pytest.mark.looptime
async def test_the_transport_takes_time_and_a_cancelled_call_still_lands():
    now = asyncio.get_running_loop().time
    ec2 = Ec2Sim(now)
    instance, volume, transport = ec2.add_instance(), ec2.add_volume(), SimTransport(ec2)
    params = {"VolumeId": volume, "InstanceId": instance, "Device": "/dev/sdf"}
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(transport.call("AttachVolume", params), 0.01)
    began = now()
    assert b"VolumeInUse" in (await transport.call("AttachVolume", params)).body
    assert now() - began == pytest.approx(0.2)

    for ec2.outage, sent in (("silent", True), (True, False)):
        with pytest.raises(NoReply) as caught:
            await transport.call("DescribeVolumes", {})
        assert caught.value.sent is sent


def test_boto3_talks_to_the_server():
    ec2, plugged = Ec2Sim(attach_seconds=0.02), []
    instance, volume = ec2.add_instance(tags={"a": "b c"}), ec2.add_volume()
    ec2.on_attached = lambda *pair: plugged.append(pair)
    with SimServer(ec2) as server:
        client = boto3.Session(botocore_session=aws()).client(
            "ec2", endpoint_url=server.url, config=Config(retries={"total_max_attempts": 1})
        )
        params = {"VolumeId": volume, "InstanceId": instance, "Device": "/dev/sdf"}
        ec2.lose_reply("AttachVolume")
        with pytest.raises(BotoCoreError):
            client.attach_volume(**params)
        assert eventually(lambda: plugged) == [(volume, instance)]
        with pytest.raises(ClientError, match="VolumeInUse"):
            client.attach_volume(**params)

        def refused():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.port)) != 0

        ec2.outage = True
        eventually(refused)
        ec2.outage = False
        eventually(lambda: not refused())
        asked = {"Filters": [{"Name": "tag:a", "Values": ["x", "b c"]}], "MaxResults": 5}
        (found,) = client.describe_instances(**asked)["Reservations"][0]["Instances"]
    assert ec2.calls[-1].params == asked
    assert found["BlockDeviceMappings"][1]["Ebs"]["VolumeId"] == volume
