"""The agent's side: which token it sends, and when it logs in."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from attachsvc import Code, Error, wire
from attachsvc.agent.identity.login import Session, connect
from attachsvc.common.errors import SetupError
from attachsvc.settings import ClientSettings
from tests.support.imds import FakeImds
from tests.support.sts import FakeSts, LoopbackServer

INSTANCE = "i-0123456789abcdef0"


def login_reply(token):
    expiry = datetime.now(UTC) + timedelta(hours=1)
    return wire.Login(token=token, instance_id=INSTANCE, expires_at=expiry)


class World:
    """A clock, and a service that numbers the tokens it gives out."""

    def __init__(self):
        self.now, self.calls, self.error, self.before = 0, 0, None, lambda: None
        self.session = Session(self.log_in, lambda: self.now)

    def log_in(self):
        self.calls += 1
        self.before()
        if self.error:
            raise self.error
        return login_reply(f"token-{self.calls}")

    def token_at(self, now):
        self.now = now
        return self.session.token()


def test_renewals_are_spread_around_half_of_a_tokens_life():
    renewed = set()
    for world in (World() for _ in range(30)):
        assert world.calls == 0
        renewed.add(next(t for t in range(0, 3600, 10) if world.token_at(t) == "token-2"))
    assert 1430 <= min(renewed) <= max(renewed) <= 2160
    assert len(renewed) > 5


def test_the_old_token_serves_while_renewal_fails_and_until_it_expires():
    world = World()
    world.token_at(0)
    world.error = Error(Code.UNAVAILABLE, "STS is away")

    assert {world.token_at(now) for now in range(2200, 3590)} == {"token-1"}
    assert 40 < world.calls < 110
    with pytest.raises(Error, match="STS is away"):
        world.token_at(3600)

    world.error = None
    assert world.token_at(3631) == f"token-{world.calls}"


def test_a_failed_login_is_not_repeated_before_retry_after():
    world = World()
    world.error = Error(Code.TOO_MANY_REQUESTS, "slow down", retry_after=10)
    for now, calls in [(0, 1), (9, 1), (12, 2)]:
        with pytest.raises(Error, match="slow down"):
            world.token_at(now)
        assert world.calls == calls


def test_a_late_refusal_of_an_old_token_does_not_discard_the_new_one():
    session = World().session
    session.discard(session.token())
    assert session.token() == "token-2"
    session.discard("token-1")
    assert session.token() == "token-2"


def test_threads_share_one_login_and_do_not_wait_for_a_renewal():
    world, entered, release = World(), threading.Event(), threading.Event()
    world.before = lambda: entered.set() or release.wait(30)
    with ThreadPoolExecutor(8) as pool:
        first = [pool.submit(world.session.token) for _ in range(8)]
        entered.wait(30)
        release.set()
        assert {each.result() for each in first} == {"token-1"}

        entered.clear()
        release.clear()
        renewal = pool.submit(world.token_at, 3000)
        entered.wait(30)
        assert world.session.token() == "token-1"
        release.set()
        assert renewal.result() == "token-2"


class Doorman(LoopbackServer):
    """Logs anyone in, and answers every other request with `status`."""

    status = 200

    def answer(self, request):
        if request.path == "/v1/login":
            return 200, login_reply(f"token-{len(self.requests)}").model_dump_json()
        if self.status == 200:
            return 200, '{"paused": false}'
        code = {401: "unauthenticated", 403: "forbidden"}[self.status]
        problem = wire.Problem(title="", status=self.status, code=code, detail="", retryable=False)
        return self.status, problem.model_dump_json()

    def tokens(self):
        return [request.headers.get("authorization") for request in self.requests]


@pytest.fixture
def service():
    with Doorman() as service:
        yield service


def test_a_token_file_is_read_again_for_each_request(service, tmp_path):
    file = tmp_path / "token"
    settings = ClientSettings(url=service.url, token_file=file, audience="prod")
    with pytest.raises(SetupError, match="cannot read token_file"):
        connect(settings)
    file.write_text("first\n")
    with connect(settings) as client:
        for text in ["first\n", "", "second\r\n"]:
            file.write_text(text)
            client.resume()
    assert service.tokens() == ["Bearer first", "Bearer first", "Bearer second"]


@pytest.mark.parametrize(("settings", "sent"), [({}, None), ({"token": "t"}, "Bearer t")])
def test_without_an_audience_there_is_no_login(service, settings, sent):
    with connect(ClientSettings(url=service.url, **settings)) as client:
        client.resume()
    assert service.tokens() == [sent]


def test_a_bad_sts_endpoint_stops_the_start():
    with pytest.raises(SetupError, match="STS endpoint"):
        connect(ClientSettings(audience="prod", sts_endpoint="sts.internal"))


@pytest.mark.parametrize(
    ("status", "sent"),
    [(401, [None, "Bearer token-1", None, "Bearer token-3"]), (403, [None, "Bearer token-1"])],
)
def test_only_a_401_brings_a_new_login_and_only_one(service, monkeypatch, status, sent):
    service.status = status
    with FakeSts() as sts, FakeImds(INSTANCE, identity=sts.issue(INSTANCE)) as imds:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", imds.url)
        with connect(ClientSettings(url=service.url, audience="prod")) as client:
            assert imds.requests == service.requests == []
            with pytest.raises(Error):
                client.resume()
    assert service.tokens() == sent
