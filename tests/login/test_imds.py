"""Reading the metadata service. The real addresses are only ever computed here, never called."""

import pytest

from attachsvc import Error
from attachsvc.agent.identity import imds
from attachsvc.agent.identity.imds import Imds
from attachsvc.common.login import Credentials
from tests.support.imds import FakeImds

INSTANCE = "i-0123456789abcdef0"
IDENTITY = Credentials("ASIAIDENTITY", "secret-1", "token-1")
PROFILE = Credentials("ASIAPROFILE", "secret-2", "token-2")
ENDPOINT = "AWS_EC2_METADATA_SERVICE_ENDPOINT"


@pytest.fixture
def fake(monkeypatch):
    with FakeImds(INSTANCE, identity=IDENTITY, profile=PROFILE) as fake:
        monkeypatch.setenv(ENDPOINT, fake.url + "/")
        yield fake


def test_it_reads_what_login_needs(fake):
    assert Imds().instance_id() == INSTANCE
    assert (Imds().region(), Imds().domain()) == ("us-east-1", "amazonaws.com")
    assert Imds().identity_credentials() == IDENTITY
    assert Imds().profile_credentials() == PROFILE


@pytest.mark.parametrize(("status", "cause"), [(403, "turned off"), (404, "HTTP 404")])
def test_it_never_falls_back_to_version_1(fake, status, cause):
    fake.override = lambda request: (status, "") if request.method == "PUT" else (200, INSTANCE)
    with pytest.raises(Error, match=cause):
        Imds().instance_id()
    assert [request.method for request in fake.requests] == ["PUT"]


def test_it_uses_no_proxy_and_follows_no_redirect(fake, monkeypatch):
    with FakeImds("i-0bad0bad") as other:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name)
        assert Imds().instance_id() == INSTANCE
        fake.override = lambda request: (307, "", {"Location": other.url + request.path})
        with pytest.raises(Error, match="HTTP 307"):
            Imds().instance_id()
    assert other.requests == []


def test_a_bad_reply_names_its_cause_and_repeats_nothing(fake):
    path = "iam/security-credentials/db-node"
    for document in ["secret-2", "[]", '{"AccessKeyId": "secret-2"}', "[" * 9000]:
        fake.values[path] = document
        with pytest.raises(Error, match=f"no usable credentials at {path}$"):
            Imds().profile_credentials()
    for role, cause in [("../x", "malformed"), (None, "no instance profile")]:
        fake.values["iam/security-credentials/"] = role
        with pytest.raises(Error, match=cause):
            Imds().profile_credentials()
    for reply, cause in [(b"<html>\xff", "malformed instance-id"), ("i" * 20_000, "too long")]:
        fake.values["instance-id"] = reply
        with pytest.raises(Error, match=cause):
            Imds().instance_id()
    fake.override = lambda _: (200, "two\nlines")
    with pytest.raises(Error, match="malformed session token"):
        Imds().instance_id()


def test_no_answer_is_unavailable(fake):
    fake.stop()
    with pytest.raises(Error, match="is this an EC2 instance") as caught:
        Imds().instance_id()
    assert caught.value.retryable


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "ruled out"),
        ({f"{ENDPOINT}_MODE": "IPv6"}, "ruled out"),
        ({ENDPOINT: "http://metadata.invalid"}, "ruled out"),
        ({ENDPOINT: "127.0.0.1:80"}, "must look like"),
        ({ENDPOINT: "http://127.0.0.1:x"}, "must look like"),
        ({f"{ENDPOINT}_MODE": "dual"}, "not IPv4 or IPv6"),
    ],
)
def test_while_disabled_only_a_loopback_endpoint_is_chosen(monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Error, match=cause):
        imds.endpoint()
