"""An agent signs for the region's ordinary STS, whichever one the service's configuration picks."""

import time
from dataclasses import asdict

import pytest

from attachsvc import Error, wire
from attachsvc.common import login as rules
from attachsvc.service.clock import Clock
from attachsvc.service.ec2 import sts as adapter
from attachsvc.settings import Settings
from tests.support.sts import ACCOUNT, FakeSts

INSTANCE = "i-0123456789abcdef0"
FIPS, DUAL = "AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT"
ORDINARY = "sts.us-east-2.amazonaws.com"


@pytest.mark.parametrize(
    ("region", "variables", "hosts"),
    [
        ("us-east-2", {}, [ORDINARY]),
        ("us-east-2", {FIPS: "true"}, ["sts-fips.us-east-2.amazonaws.com", ORDINARY]),
        ("us-east-2", {DUAL: "true"}, ["sts.us-east-2.api.aws", ORDINARY]),
        ("us-east-2", {FIPS: "true", DUAL: "true"}, ["sts-fips.us-east-2.api.aws", ORDINARY]),
        ("us-east-2", {"AWS_STS_REGIONAL_ENDPOINTS": "legacy"}, ["sts.amazonaws.com", ORDINARY]),
        ("fips-us-east-2", {}, ["sts-fips.us-east-2.amazonaws.com", ORDINARY]),
        ("us-east-2", {"AWS_ENDPOINT_URL_STS": "https://sts.example"}, ["sts.example"]),
    ],
)
def test_the_ordinary_endpoint_comes_after_the_configured_one(
    monkeypatch, region, variables, hosts
):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # only names are worked out here, and nothing is sent
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert adapter.endpoints_of(region) == ("us-east-2", [f"https://{each}" for each in hosts])


@pytest.fixture
def fakes(monkeypatch):
    with FakeSts() as fips, FakeSts() as ordinary:
        ordinary._keys = fips._keys
        monkeypatch.setattr(adapter, "endpoints_of", lambda it: (it, [fips.url, ordinary.url]))
        yield fips, ordinary


async def log_in(signed_for, audience="prod", **settings):
    target = rules.target_of(signed_for.url, "us-east-1", audience)
    proof = rules.sign(signed_for.issue(INSTANCE), target, time.time())
    settings = Settings(**{"audience": "prod", "account_id": ACCOUNT} | settings)
    sts = adapter.Sts(settings, "us-east-1", Clock())
    try:
        return await sts.identify(wire.LoginRequest(**asdict(proof)))
    finally:
        await sts.close()


async def test_a_login_is_checked_at_the_endpoint_that_it_was_signed_for(fakes):
    fips, ordinary = fakes

    assert await log_in(fips) == INSTANCE
    assert ordinary.requests == []
    assert await log_in(ordinary) == INSTANCE
    with pytest.raises(Error, match="SignatureDoesNotMatch"):
        await log_in(ordinary, audience="staging")


async def test_sts_endpoint_keeps_every_login_on_that_endpoint(fakes, monkeypatch):
    fips, ordinary = fakes
    monkeypatch.setenv(FIPS, "true")

    assert await log_in(fips, sts_endpoint=fips.url, account_id=None) == INSTANCE
    with pytest.raises(Error, match="sts_endpoint must be the same"):
        await log_in(ordinary, sts_endpoint=fips.url)
    assert ordinary.requests == []
