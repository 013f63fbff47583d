"""What the agent does when the metadata service says that the instance is about to go."""

import json

import pytest

from attachsvc.agent.identity.imds import Imds
from attachsvc.agent.identity.notices import Notices
from attachsvc.agent.perform import listening
from attachsvc.agent.status import read_status
from tests.agent.programs import Program
from tests.support.host import Spy, reasons, run_until
from tests.support.imds import FakeImds

LIFECYCLE, SPOT = "autoscaling/target-lifecycle-state", "spot/instance-action"


def spot(action):
    return json.dumps({"action": action, "time": "2031-01-01T00:00:00Z"})


@pytest.fixture
def imds(monkeypatch):
    monkeypatch.setattr(listening, "NOTICE_INTERVAL", 0.05)
    with FakeImds("i-0123456789abcdef0") as imds:
        for name, value in imds.env.items():
            monkeypatch.setenv(name, value)
        yield imds


@pytest.fixture
def notices(imds):
    return Notices(Imds())


@pytest.mark.parametrize(
    ("item", "value", "expected"),
    [
        (LIFECYCLE, "Terminated", "about to be terminated"),
        *((LIFECYCLE, f"Warmed:{e}", "warm pool") for e in ("Stopped", "Running", "Hibernated")),
        *((LIFECYCLE, each, None) for each in ("InService", "Standby", "Detached", "")),
        (SPOT, spot("terminate"), "Spot instance is about to be terminated"),
        (SPOT, spot("stop"), "Spot instance is about to be stopped"),
        *((SPOT, each, None) for each in (spot("hibernate"), spot([]), "<html>", "[]", "[" * 9999)),
    ],
    ids=lambda each: str(each)[:30],
)
def test_what_counts_as_a_notice(imds, notices, item, value, expected):
    assert notices() is None
    imds.values[item] = value

    assert expected in notices() if expected else notices() is None

    del imds.values[item]
    assert notices() is None


@pytest.mark.parametrize("status", [401, 429, 500])
def test_not_reaching_the_metadata_service_changes_nothing(imds, notices, monkeypatch, status):
    imds.values[LIFECYCLE] = "Terminated"
    before = notices()

    with monkeypatch.context() as broken:
        broken.setattr(imds, "answer", lambda _: (status, ""))
        imds.values[LIFECYCLE] = "InService"
        assert notices() == before is not None

    assert notices() is None


@pytest.mark.slow
def test_a_notice_releases_what_can_be_stopped_and_claims_nothing_more(
    machines, host, client, imds, notices
):
    tags = {name: {"Name": f"{name}-{host.instance}"} for name in ("db", "taken", "late")}
    volumes = {name: machines.add_volume({}, tags=each) for name, each in tags.items()}
    client.attach(volumes["taken"], machines.add_host().instance)
    program = Program(host)
    program.want(tags=tags["db"])
    plain = host.want("plain", machines.add_volume({}))
    host.want("taken", tags=tags["taken"])
    with host.agent(client, read_notice=notices) as agent:
        run_until(agent, lambda: program.log and "in the queue" in reasons(agent.status))

        imds.values[SPOT] = spot("terminate")
        run_until(agent, lambda: agent.status.notice)
        late = host.want("late", tags=tags["late"])
        run_until(agent, lambda: len(agent.status.mounts) == 4 and agent.status.as_asked)

        status = read_status(host.folders)
        states = {line.workload: line.state for line in status.mounts}
        assert states == {"plain": "mounted"} | dict.fromkeys(tags, "drained")
        assert "terminated" in status.notice and program.log == ["start", "stop"]
        assert list(client.claims(instance=host.instance)) == [] and plain in host.mounts()
        assert not machines.ec2.holders(volumes["db"])

        del imds.values[SPOT]
        run_until(agent, lambda: late in host.mounts() and program.log[2:] == ["start"])


def test_an_instance_that_starts_in_a_warm_pool_asks_for_nothing(
    machines, host, client, converge, imds, notices
):
    imds.values[LIFECYCLE], spy = "Warmed:Stopped", Spy(client)
    host.want("by-id", machines.add_volume({}))
    host.want("by-tags", tags={"role": "primary"})

    status = converge(through=spy, read_notice=notices)

    assert {line.reason for line in status.mounts} == {"the instance is going into a warm pool"}
    assert spy.count("claim") == spy.count("attach") == 0


def test_a_volume_that_was_taken_while_it_was_stopped_is_not_claimed_back(
    machines, host, client, converge, imds, notices
):
    tags = {"Name": host.instance}
    volume = machines.add_volume({}, tags=tags)
    host.want("db", tags=tags, takeover=True)
    converge()
    host.power_off()
    client.report(host.instance, [])
    client.detach(volume, host.instance)
    imds.values[LIFECYCLE] = "Warmed:Running"

    converge(read_notice=notices)

    assert not machines.ec2.holders(volume)
