"""What a reply means, and that a broken one proves nothing."""

import pytest

from attachsvc.service.clock import Clock
from attachsvc.service.core.calls import AttachVolume, Outcome
from attachsvc.service.ec2.boto import BotoTransport
from attachsvc.service.ec2.gateway import Ec2, ReadFailed
from attachsvc.service.metrics import Metrics
from attachsvc.settings import Settings
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.ec2sim.network import parsed_reply

ATTACH = AttachVolume("vol-01234567", "i-01234567", "/dev/sdf")


class Canned:
    def __init__(self, status, body):
        self.status, self.body = status, body.encode()

    async def call(self, action, params):
        return parsed_reply(action, self.status, self.body)


def gateway(transport):
    return Ec2(transport, Settings(), Clock(), Metrics())


def error(code, message=""):
    return f"<Response><Error><Code>{code}</Code><Message>{message}</Message></Error></Response>"


@pytest.mark.parametrize(
    ("status", "body", "outcome"),
    [
        (200, "<AttachVolumeResponse/>", Outcome.ACCEPTED),
        (200, "<html>a captive portal</html>", Outcome.UNKNOWN),
        (200, "<AttachVolumeResponse><requ", Outcome.UNKNOWN),
        (403, "", Outcome.UNKNOWN),
        (500, error("InternalError"), Outcome.UNKNOWN),
        (503, error("RequestLimitExceeded"), Outcome.THROTTLED),
        (400, error("VolumeInUse"), Outcome.CONFLICT),
        (400, error("InvalidParameterValue", "/dev/sdf is already in use"), Outcome.DEVICE_TAKEN),
        (400, error("InvalidParameterValue", "not a valid name"), Outcome.REFUSED),
        (400, error("ACodeOfTheFuture"), Outcome.REFUSED),
    ],
)
async def test_a_result_is_unknown_unless_ec2_says_otherwise(status, body, outcome):
    assert (await gateway(Canned(status, body)).send(ATTACH)).outcome is outcome


@pytest.mark.parametrize(
    "inside",
    ["", "<volumeSet><item><status>in-use</status></item></volumeSet>", "<volumeSet><item>"],
)
async def test_a_listing_that_is_not_whole_is_no_listing(inside):
    reply = Canned(200, f"<DescribeVolumesResponse>{inside}</DescribeVolumesResponse>")

    with pytest.raises(ReadFailed):
        await gateway(reply).volumes([ATTACH.volume_id])


async def test_boto3_sends_a_call_once_and_tells_unsent_from_unanswered(monkeypatch):
    sim = Ec2Sim()
    attach = AttachVolume(sim.add_volume(), sim.add_instance(), "/dev/sdf")
    with SimServer(sim) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        ec2 = gateway(BotoTransport())
        sim.lose_call("AttachVolume")
        sim.fail_before("AttachVolume")
        outcomes = [(await ec2.send(attach)).outcome for _ in range(3)]

    assert outcomes == [Outcome.UNKNOWN, Outcome.UNKNOWN, Outcome.ACCEPTED]
    assert sim.count("AttachVolume") == 3
    assert (await ec2.send(attach)).outcome is Outcome.UNSENT
