"""Login from end to end: the agent's client, the real service, and fakes of IMDS, STS and EC2."""

import contextlib
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from attachsvc import Error
from attachsvc.agent.identity import login
from attachsvc.settings import ClientSettings
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.imds import FakeImds
from tests.support.service_thread import ServiceThread
from tests.support.sts import FakeSts

GROUP = {"attachsvc:group": "db"}


@pytest.fixture(scope="module")
def world(tmp_path_factory, quick_polling):
    ec2 = Ec2Sim(now=time.time, attach_seconds=0.05, detach_seconds=0.05)
    folder = tmp_path_factory.mktemp("login")
    with FakeSts() as sts, SimServer(ec2) as server:
        settings = {"audience": "prod", "sts_endpoint": sts.url, "login_roles": "db-node"}
        settings |= {"auth": "on", "settle_time": 0.1, "log_level": "debug"}
        with ServiceThread(server.url, folder, **settings) as service:
            yield SimpleNamespace(ec2=ec2, sts=sts, service=service, folder=folder)


@pytest.fixture
def agent(world, monkeypatch):
    """The client that an agent on this instance would use."""

    def on(instance, *, identity=None, profile=None, **settings):
        identity = identity or world.sts.issue(instance)
        imds = stack.enter_context(FakeImds(instance, identity=identity, profile=profile))
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", imds.url)
        usual = {"url": world.service.url, "audience": "prod", "sts_endpoint": world.sts.url}
        return stack.enter_context(login.connect(ClientSettings(**usual | settings)))

    with contextlib.ExitStack() as stack:
        yield on


def refusal(call, *arguments):
    with pytest.raises(Error) as caught:
        call(*arguments)
    return f"{caught.value.code}: {caught.value.detail}"


def test_an_instance_logs_in_acts_only_as_itself_and_leaves_no_secret_behind(world, agent):
    own, other = world.ec2.add_instance(tags=GROUP), world.ec2.add_instance(tags=GROUP)
    volume, keys = world.ec2.add_volume(tags=GROUP), world.sts.issue(own)
    assert "SignatureDoesNotMatch" in refusal(
        agent(own, identity=keys, audience="staging").mapping, own
    )
    client = agent(own, identity=keys)

    assert refusal(client.attach, volume, other).startswith("forbidden")
    assert client.attach(volume, own).state == "attached"
    issued = client._log_in()

    assert 3500 < (issued.expires_at - datetime.now(UTC)).total_seconds() <= 3601
    signature = world.sts.requests[-1].headers["authorization"][-64:]
    kept = b"".join(each.read_bytes() for each in world.folder.iterdir())
    assert b"logged_in" in kept
    for secret in (keys.key_id, keys.secret, keys.session_token[:40], signature, issued.token):
        assert secret.encode() not in kept


def test_an_agent_renews_and_rides_out_an_sts_outage(world, agent, monkeypatch):
    monkeypatch.setattr(login, "_RENEW_BETWEEN", (0, 0))
    instance = world.ec2.add_instance(tags=GROUP)
    client = agent(instance)
    first = client._session.token()
    assert client._session.token() != first

    monkeypatch.setattr(world.sts, "override", lambda _: (503, ""))
    assert client.mapping(instance).instance_id == instance
    assert refusal(agent(instance).mapping, instance).startswith("unavailable")


def test_a_listed_role_may_sign_in_place_of_the_identity_role(world, agent):
    instance = world.ec2.add_instance(tags=GROUP)
    listed, unlisted = (world.sts.issue(instance, role=name) for name in ("db-node", "ci"))
    assert agent(instance, profile=listed, login_with="profile").mapping(instance)
    client = agent(instance, profile=unlisted, login_with="profile")
    assert "not in login_roles" in refusal(client.mapping, instance)


@pytest.mark.parametrize("state", ["terminated", "shutting-down", "stopped"])
def test_keys_that_outlive_their_instance_are_refused(world, agent, state):
    instance = world.ec2.add_instance(tags=GROUP)
    agent(instance).mapping(instance)
    world.ec2.set_state(instance, state)
    assert refusal(agent(instance).mapping, instance).startswith("unauthenticated")


def test_an_instance_of_another_account_or_region_is_refused(world, agent):
    ours, unknown = world.ec2.add_instance(tags=GROUP), "i-0123456789abcdef0"
    foreign = world.sts.issue(ours, account="9" * 12)
    assert "another AWS account" in refusal(agent(ours, identity=foreign).mapping, ours)
    assert refusal(agent(unknown).mapping, unknown).startswith("unauthenticated")


@pytest.mark.slow
def test_an_agent_logs_in_again_after_the_database_is_lost(world, agent):
    instance = world.ec2.add_instance(tags=GROUP)
    client = agent(instance)
    before = client._session.token()
    world.service.stop()
    for each in world.folder.glob("state.db*"):
        each.unlink()
    world.service.start()

    assert client.mapping(instance).instance_id == instance
    assert client._session.token() != before
