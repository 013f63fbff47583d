"""The service's side of a login, against an STS that checks signatures."""

import asyncio
import threading
import time
from dataclasses import asdict, replace

import pytest

from attachsvc import Error, wire
from attachsvc.common import login as rules
from attachsvc.common.errors import SetupError
from attachsvc.service.clock import Clock
from attachsvc.service.ec2 import sts as adapter
from attachsvc.settings import Settings
from tests.support.sts import ACCOUNT, XMLNS, FakeSts, error_reply, identity_reply

INSTANCE = "i-0123456789abcdef0"
ARN = f"arn:aws:sts::{ACCOUNT}:assumed-role/aws:ec2-instance/{INSTANCE}"
GOOD = identity_reply(ARN)


@pytest.fixture
def fake():
    with FakeSts() as fake:
        yield fake


@pytest.fixture
async def service(fake):
    made = []

    def make(**settings):
        usual = {"audience": "prod", "sts_endpoint": fake.url, "account_id": ACCOUNT}
        made.append(adapter.Sts(Settings(**usual | settings), "us-east-1", Clock()))
        return made[-1]

    yield make
    for each in made:
        await each.close()


def signed(fake, keys=None, *, audience="prod", endpoint=None, age=0):
    target = rules.target_of(endpoint or fake.url, "us-east-1", audience)
    proof = rules.sign(keys or fake.issue(INSTANCE), target, time.time() - age)
    return wire.LoginRequest(**asdict(proof))


async def failure(sts, login):
    with pytest.raises(Error) as caught:
        await sts.identify(login)
    for secret in (login.session_token[:40], login.signature, login.credential[:20]):
        assert secret not in caught.value.detail
    return f"{caught.value.code}: {caught.value.detail}"


async def test_an_instance_is_identified_by_one_fixed_request(fake, service):
    sts = service()
    assert fake.requests == []

    assert await sts.identify(signed(fake)) == INSTANCE

    [request] = fake.requests
    assert (request.method, request.path) == ("POST", "/")
    assert request.body == b"Action=GetCallerIdentity&Version=2011-06-15"
    assert request.headers["x-attachsvc-audience"] == "prod"


async def test_endpoint_and_account_default_to_boto3s_and_are_read_once(fake, service, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", fake.url)
    sts = service(sts_endpoint=None, account_id=None)

    found = await asyncio.gather(*(sts.identify(signed(fake)) for _ in range(3)))
    foreign = await failure(sts, signed(fake, fake.issue(INSTANCE, account="9" * 12)))

    assert found == [INSTANCE] * 3
    assert foreign.startswith("unauthenticated") and "another AWS account" in foreign
    assert sum("Credential=test/" in each.headers["authorization"] for each in fake.requests) == 1


async def test_nobody_gets_in_while_our_own_account_is_unknown(fake, service, monkeypatch):
    sts = service(account_id=None)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "unknown")
    cause = await failure(sts, signed(fake))
    assert cause.startswith("unavailable") and "set account_id" in cause

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    assert await sts.identify(signed(fake)) == INSTANCE


async def test_a_proof_made_for_anything_else_is_refused_by_sts(fake, service):
    sts, keys = service(), fake.issue(INSTANCE)
    old = signed(fake, age=300)
    fresh = signed(fake)
    for login, code in [
        (signed(fake, audience="staging"), "SignatureDoesNotMatch"),
        (signed(fake, endpoint="https://sts.internal"), "SignatureDoesNotMatch"),
        (signed(fake, replace(keys, secret="guess")), "SignatureDoesNotMatch"),
        (fresh.model_copy(update={"signature": old.signature}), "SignatureDoesNotMatch"),
        (signed(fake, replace(keys, session_token="another")), "InvalidClientTokenId"),
    ]:
        cause = await failure(sts, login)
        assert cause.startswith("unauthenticated") and code in cause


async def test_what_can_be_refused_here_costs_no_call(fake, service):
    assert "login is off" in await failure(service(audience=None), signed(fake))
    assert "check the clocks" in await failure(service(), signed(fake, age=90))
    assert fake.requests == []


async def test_an_ordinary_role_counts_only_if_listed(fake, service):
    login = signed(fake, fake.issue(INSTANCE, role="db-node"))
    assert "'db-node' is not in login_roles" in await failure(service(), login)
    assert await service(login_roles="web,db-node").identify(login) == INSTANCE


@pytest.mark.parametrize(
    "settings", [{"login_roles": f"arn:aws:iam::{ACCOUNT}:role/db"}, {"sts_endpoint": "sts.local"}]
)
async def test_a_setting_that_could_never_work_stops_the_start(service, settings):
    with pytest.raises(SetupError):
        service(**settings)


async def test_only_the_exact_reply_identifies_anyone(fake, service):
    sts = service()
    fake.override = lambda _: (200, GOOD)
    assert await sts.identify(signed(fake)) == INSTANCE
    for reply in [
        (200, ""),
        (200, f'{{"SubjectFromWebIdentityToken": "{GOOD}"}}'),
        (200, f"<AssumeRoleResponse {XMLNS}>{GOOD}</AssumeRoleResponse>"),
        (200, GOOD + GOOD),
        (200, GOOD.replace(XMLNS, "")),
        (200, GOOD.replace("<Arn>", f"<Arn>{ARN}</Arn><Arn>")),
        (200, GOOD.replace("</Arn>", "<b/>0</Arn>")),
        (200, GOOD.replace(f"<Account>{ACCOUNT}", f"<Account>{'9' * 12}")),
        (200, f'<!DOCTYPE x [<!ENTITY a "{ARN}">]>' + GOOD.replace(ARN, "&a;")),
        (200, GOOD.encode("utf-16-le")),
        (200, GOOD + " " * adapter.MAX_REPLY),
        (201, GOOD),
        (403, GOOD),
        (403, "<html>blocked by the proxy</html>"),
        (400, error_reply("Throttling")),
        (500, error_reply("InternalFailure")),
    ]:
        fake.override = lambda _, reply=reply: reply
        assert (await failure(sts, signed(fake))).startswith("unavailable"), reply


async def test_no_redirect_is_followed_and_no_cookie_kept(fake, service):
    sts = service()
    with FakeSts() as elsewhere:
        fake.override = lambda _: (307, "", {"Location": elsewhere.url, "Set-Cookie": "a=b"})
        for _ in range(2):
            assert "HTTP 307" in await failure(sts, signed(fake))
    assert elsewhere.requests == []
    assert "cookie" not in fake.requests[-1].headers


async def test_an_sts_that_is_down_or_silent_is_unavailable(fake, service, monkeypatch):
    sts, release = service(), threading.Event()
    await sts.identify(signed(fake))
    fake.override = lambda _: release.wait(30) and (200, GOOD)
    with monkeypatch.context() as patch:
        patch.setattr(adapter, "TIMEOUT", 0.1)
        assert "did not answer within" in await failure(sts, signed(fake))
    release.set()
    fake.stop()
    cause = await failure(sts, signed(fake))
    assert cause.startswith("unavailable") and "did not answer" in cause


async def test_calls_and_waiting_logins_are_bounded(fake, service, monkeypatch):
    monkeypatch.setattr(adapter, "MAX_CALLS", 2)
    monkeypatch.setattr(adapter, "MAX_PENDING", 5)
    sts, release, arrived = service(), threading.Event(), threading.Semaphore(0)
    fake.override = lambda _: arrived.release() or (release.wait(30) and (200, GOOD))
    held = [asyncio.create_task(sts.identify(signed(fake))) for _ in range(5)]
    for _ in range(2):
        assert await asyncio.to_thread(arrived.acquire, timeout=20)

    assert not await asyncio.to_thread(arrived.acquire, timeout=0.2)
    assert "other logins are waiting" in await failure(sts, signed(fake))
    release.set()
    assert await asyncio.gather(*held) == [INSTANCE] * 5
    assert await sts.identify(signed(fake)) == INSTANCE
