"""The real transport, on loopback: what a failure proves, and credentials that change."""

import inspect
import json
import re
import socket
import ssl
import threading
import time

import botocore.auth
import botocore.exceptions
import botocore.httpsession
import pytest

from attachsvc.common.errors import SetupError
from attachsvc.service.core.calls import Outcome
from attachsvc.service.ec2 import boto, credentials
from attachsvc.service.ec2.boto import BotoTransport
from attachsvc.service.ec2.results import result_of
from attachsvc.service.ec2.transport import NoReply
from tests.support.environment import CLOSED_PORT
from tests.support.sts import LoopbackServer, error_reply

DETACH = "DetachVolume", {"VolumeId": "vol-01234567", "InstanceId": "i-01234567"}
EXCEPTIONS = [
    each
    for _, each in inspect.getmembers(botocore.exceptions, inspect.isclass)
    if issubclass(each, botocore.exceptions.BotoCoreError)
]


class KeyCheckingEc2(LoopbackServer):
    key = "test"

    def answer(self, request):
        if re.search(r"Credential=(\w+)/", request.headers["authorization"])[1] == self.key:
            return 200, "<DetachVolumeResponse/>"
        error = "<Error><Code>AuthFailure</Code><Message>Not valid</Message></Error>"
        return 401, f"<Response><Errors>{error}</Errors></Response>"


@pytest.fixture
def ec2(monkeypatch):
    with KeyCheckingEc2() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture
def files(monkeypatch, tmp_path):
    """Credentials come from the files `credentials` and `config` in this folder."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path


def write_key(folder, key):
    text = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = secret\n"
    (folder / "credentials").write_text(text)


def write_process(folder, key, **more):
    output = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "secret", **more}
    (folder / "output").write_text(json.dumps(output))
    if not (folder / "config").exists():
        (folder / "config").write_text(f"[default]\ncredential_process = cat {folder}/output\n")


async def failure(transport):
    with pytest.raises(NoReply) as caught:
        await transport.call(*DETACH)
    return caught.value


async def detach(transport):
    return result_of(DETACH[0], await transport.call(*DETACH))


async def test_any_exception_is_judged_by_when_it_was_raised(monkeypatch):
    transport, raised = BotoTransport(), []

    def fail(*_):
        raise raised[-1].__new__(raised[-1])

    async def count_as_sent():
        found = set()
        for each in (*EXCEPTIONS, RuntimeError, KeyError, TimeoutError):
            raised.append(each)
            found |= {each.__name__} if (await failure(transport)).sent else set()
        return found

    monkeypatch.setattr(credentials, "RELOAD_PAUSE", 3600)
    monkeypatch.setattr(botocore.httpsession.URLLib3Session, "send", fail)
    on_the_network = await count_as_sent()
    monkeypatch.setattr(botocore.auth.SigV4Auth, "add_auth", fail)

    assert await count_as_sent() == set()
    assert len(on_the_network) > 50
    unsent = {each.__name__ for each in raised} - on_the_network
    assert unsent == {"EndpointConnectionError", "ConnectTimeoutError"}


async def test_a_proxy_that_hangs_up_may_have_passed_the_call_on(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        heard = []

        def hang_up():
            with proxy.accept()[0] as connection:
                while b"Action=DetachVolume" not in b"".join(heard):
                    heard.append(connection.recv(65536))

        threading.Thread(target=hang_up, daemon=True).start()
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        assert (await failure(BotoTransport())).sent
        assert heard

    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{CLOSED_PORT}")
    refused = await failure(BotoTransport())
    assert "proxy" in str(refused) and not refused.sent


async def test_of_tls_errors_only_an_untrusted_certificate_proves_a_call_unsent(monkeypatch):
    transport = BotoTransport()
    for cause, sent in [(ssl.SSLCertVerificationError(), False), (ssl.SSLEOFError(), True)]:

        def fail(*_, cause=cause):
            raise botocore.exceptions.SSLError(endpoint_url="", error=cause) from cause

        monkeypatch.setattr(botocore.httpsession.URLLib3Session, "send", fail)
        assert (await failure(transport)).sent is sent


async def test_a_reply_that_botocore_cannot_read_proves_nothing(ec2):
    transport = BotoTransport()
    bad_time = "<DetachVolumeResponse><attachTime>soon</attachTime></DetachVolumeResponse>"
    for reply in [(200, "<DetachVolumeResponse><req"), (200, bad_time), (403, "blocked")]:
        ec2.override = lambda _, reply=reply: reply
        assert (await failure(transport)).sent
    for reply in [(502, "<html>Bad Gateway</html>"), (200, "<html/>"), (400, "<html/>")]:
        ec2.override = lambda _, reply=reply: reply
        assert (await detach(transport)).outcome is Outcome.UNKNOWN


async def test_expired_output_of_credential_process_sends_nothing(ec2, files):
    write_process(files, "test", Expiration="2020-01-01T00:00:00Z")
    transport = BotoTransport()

    error = await failure(transport)
    assert not error.sent and "expired" in str(error)
    assert ec2.requests == []

    write_process(files, "test", Expiration="2100-01-01T00:00:00Z")
    assert (await detach(transport)).outcome is Outcome.ACCEPTED


async def test_sts_refusing_a_role_is_not_ec2_refusing_the_call(ec2, files):
    write_key(files, "test")
    role = "role_arn = arn:aws:iam::123456789012:role/attachsvc\nsource_profile = default"
    (files / "config").write_text(f"[default]\n{role}\n")
    ec2.override = lambda _: (403, error_reply("AccessDenied"))

    error = await failure(BotoTransport())

    assert not error.sent and "AccessDenied" in str(error)
    assert [b"Action=AssumeRole" in each.body for each in ec2.requests] == [True]


@pytest.mark.parametrize("command", ["/no/such/program", "false", "echo not json", "echo []"])
def test_a_credential_process_that_is_broken_stops_the_start(files, command):
    (files / "config").write_text(f"[default]\ncredential_process = {command}\n")

    with pytest.raises(SetupError, match="AWS configuration cannot be used"):
        BotoTransport()


async def test_a_change_is_not_sent_once_its_credentials_have_taken_too_long(ec2, monkeypatch):
    transport, sign = BotoTransport(), botocore.auth.SigV4Auth.add_auth
    monkeypatch.setattr(boto, "LONGEST_PREPARATION", 0.01)
    monkeypatch.setattr(
        botocore.auth.SigV4Auth, "add_auth", lambda *given: time.sleep(0.05) or sign(*given)
    )

    assert not (await failure(transport)).sent
    monkeypatch.setattr(boto, "LONGEST_CALL", 0.02)
    assert not (await failure(transport)).sent
    assert ec2.requests == []


async def test_a_rotated_credentials_file_is_used_by_the_next_call(ec2, files):
    write_key(files, "test")
    transport = BotoTransport()
    ec2.key = "rotated"
    refused = await detach(transport)
    assert refused.aws_code == "AuthFailure" and "the credentials file" in refused.message

    write_key(files, "rotated")
    assert (await detach(transport)).outcome is Outcome.ACCEPTED

    (files / "credentials").write_text("[default]\naws_access_key_id = half")
    assert (await detach(transport)).outcome is Outcome.ACCEPTED


async def test_a_refused_key_has_credential_process_asked_again(ec2, files, monkeypatch):
    monkeypatch.setattr(credentials, "RELOAD_PAUSE", 0)
    write_process(files, "test")
    transport = BotoTransport()
    ec2.key = "rotated"
    write_process(files, "rotated")

    outcomes = [(await detach(transport)).outcome for _ in range(2)]

    assert outcomes == [Outcome.REFUSED, Outcome.ACCEPTED]
