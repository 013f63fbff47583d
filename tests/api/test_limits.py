"""Each limit refuses clearly, and the caller who hits it is the only one to feel it.

The rates here are so low that no bucket refills during a test, however slow the machine.
"""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from itertools import islice
from types import SimpleNamespace

import pytest

from attachsvc.common import login
from attachsvc.service.api.intake.request import ApiRequest
from attachsvc.settings import Settings
from tests.api.deployment import GROUP, deployed, devices, pair, problem
from tests.support.environment import eventually
from tests.support.sts import FakeSts


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    limits = {"agent_ec2_rate": 0.001, "max_waiting": 6}
    limits |= {"agent_rate": 1000, "describe_rate": 2000, "behind_proxy": True}
    with FakeSts() as sts:
        limits |= {"audience": "prod", "sts_endpoint": sts.url}
        with deployed(tmp_path_factory.mktemp("limits"), **limits) as api:
            api.sts = sts
            yield api


def until_refused(send, most=20_000):
    """How many went through, and the refusal."""
    for count in range(most):
        if (reply := send(count)).status_code == 429:
            assert reply.json()["retryable"] and int(reply.headers["retry-after"]) >= 1
            return count, problem(reply)
    pytest.fail(f"{most} requests went through")


def test_each_caller_has_its_own_rate_and_its_refusals_cannot_flood_the_record(tmp_path):
    with deployed(tmp_path, agent_rate=0.001, caller_rate=0.001) as api:
        (noisy, agent), (quiet, neighbour) = api.agent(), api.agent()
        viewer = api.with_role("viewer")

        assert "limit is 0.001 a second" in until_refused(lambda _: viewer.get("/v1/status"))[1]
        assert agent.get(devices(quiet)).status_code == 403
        assert {agent.get(devices(noisy)).status_code for _ in range(200)} == {429}

        assert api.with_role("agent", instance_id=noisy).get(devices(noisy)).status_code == 429
        assert neighbour.put(pair(quiet, api.ec2.add_volume(tags=GROUP))).status_code == 200
        assert api.stranger.get("/healthz").status_code == 200
        codes = [each["code"] for each in api.events(instance_id=noisy)]
        assert 30 <= codes.count("too_many_requests") < 60


@pytest.mark.slow
def test_an_agent_cannot_spend_ec2s_budget_on_fresh_reads_or_unknown_ids(api, ec2):
    (instance, agent), (other, neighbour) = api.agent(), api.agent()
    ways = [
        lambda n: agent.get(devices(instance), params={"fresh": True}),
        lambda n: agent.put(pair(instance, f"vol-{n:017x}")),
        lambda n: agent.delete(pair(instance, f"vol-{n:017x}")),
        lambda n: agent.put(f"/v1/instances/{instance}/claims/c{n}", json={"tags": {"n": str(n)}}),
    ]

    count, refusal = until_refused(lambda n: ways[n % len(ways)](n))
    calls = len(ec2.calls)

    assert count == 150 and "requests that call EC2" in refusal
    assert [way(0).status_code for way in ways] == [429] * 4 and len(ec2.calls) == calls
    assert agent.get(devices(instance)).status_code == 200
    assert agent.put(f"/v1/instances/{instance}/report", json={"mounted": []}).status_code == 200
    assert neighbour.put(pair(other, ec2.add_volume(tags=GROUP))).status_code == 200
    records = api.admin.get("/v1/attachments").json()["items"]
    assert instance not in [each["instance_id"] for each in records]
    # The flood of `forbidden` did not keep the first `too_many_requests` off the record.
    assert "too_many_requests" in [each["code"] for each in api.events(instance_id=instance)]


def test_unknown_instances_are_not_tracked(api):
    before = api.admin.post("/v1/reconcile").json()["instances"]

    for n in range(5):
        assert "instance_not_found" in problem(api.admin.get(devices(f"i-{n:017x}")))

    assert api.admin.post("/v1/reconcile").json()["instances"] <= before


@contextlib.contextmanager
def holding(api, caller, instance, *, sent, held):
    """Sends long polls at once. Yields the refusals, and checks that `held` were held."""
    known = {"If-None-Match": caller.get(devices(instance)).headers["etag"]}
    with ThreadPoolExecutor(sent) as pool:
        url = f"{devices(instance)}?wait=50"
        polls = [pool.submit(caller.get, url, headers=known) for _ in range(sent)]
        try:
            yield {problem(each.result()) for each in islice(as_completed(polls), sent - held)}
        finally:
            api.ec2.set_tags(instance, {"changed": "yes"})
            api.admin.post("/v1/reconcile", params={"instance_id": instance})
    assert [each.result().status_code for each in polls].count(200) == held


def test_no_caller_can_take_all_the_places_to_wait_in(api, ec2):
    (instance, agent), viewer = api.agent(), api.with_role("viewer")
    url = pair(ec2.add_instance(), ec2.add_volume())

    with holding(api, agent, instance, sent=5, held=3) as [refusal]:
        assert "3 requests of this caller are being held open" in refusal
        with holding(api, viewer, ec2.add_instance(), sent=4, held=3):
            assert "6 requests are being held open" in problem(api.admin.put(url))
            assert api.admin.get(url).status_code == 404
            assert api.admin.put(url, params={"wait": 0}).status_code == 202
        assert api.admin.put(url).status_code == 200


def test_an_agent_may_hold_64_requests_open(shared):
    instance, agent = shared.agent()

    with holding(shared, agent, instance, sent=66, held=64) as [refusal]:
        assert "64 requests of this caller" in refusal


def from_address(api, address, token=None):
    return api.caller(token, **{"X-Forwarded-For": f"10.9.9.9, {address}"})


@pytest.mark.slow
def test_wrong_tokens_hold_up_only_the_address_that_sends_them(api):
    guesser, known = from_address(api, "10.0.0.1", "ats_" + "A" * 43), api.token("viewer")
    assert from_address(api, "10.0.0.1", known).get("/v1/status").status_code == 200

    count, refusal = until_refused(lambda _: guesser.get("/v1/status"))

    assert count >= 500 and "unknown tokens" in refusal
    assert from_address(api, "10.0.0.1", known).get("/v1/status").status_code == 200
    assert from_address(api, "10.0.0.2", api.token("viewer")).get("/v1/status").status_code == 200
    recorded = [each for each in api.events() if each["actor"] == "unknown at 10.0.0.1"]
    assert 30 <= len(recorded) < 100


@pytest.mark.parametrize(
    ("behind_proxy", "forwarded", "address"),
    [
        (False, [b"10.0.0.1"], "192.0.2.1"),
        (True, [], "192.0.2.1"),
        (True, [b"10.0.0.1, <b>"], "192.0.2.1"),
        (True, [b"10.0.0.1", b"10.0.0.2, 10.0.0.3"], "10.0.0.3"),
        (True, [b"FD00::1%any text"], "fd00::1"),
    ],
)
def test_only_the_address_that_a_proxy_added_counts(behind_proxy, forwarded, address):
    headers = [(b"x-forwarded-for", each) for each in forwarded]
    call = ApiRequest({"type": "http", "headers": headers, "client": ("192.0.2.1", 1)})
    deps = SimpleNamespace(settings=Settings(behind_proxy=behind_proxy))
    call.service = SimpleNamespace(deps=deps)

    assert call.address == address


@pytest.mark.slow
def test_an_instance_cannot_log_in_without_end(api, ec2):
    def log_in(keys):
        target = login.target_of(api.sts.url, "us-east-1", "prod")
        return api.stranger.post("/v1/login", json=asdict(login.sign(keys, target, time.time())))

    keys, neighbours = (api.sts.issue(ec2.add_instance()) for _ in range(2))

    count, refusal = until_refused(lambda _: log_in(keys), most=100)

    assert count >= 20 and "logins by this instance" in refusal
    assert log_in(neighbours).status_code == 200


@pytest.mark.slow
def test_one_agents_claims_cannot_crowd_out_anothers(tmp_path):
    with deployed(tmp_path, describe_rate=20) as api, contextlib.ExitStack() as stack:
        (noisy, agent), (quiet, neighbour) = api.agent(), api.agent()
        api.ec2.add_volume(tags=GROUP)

        def searches():
            return sum("tag:n" in str(each.params) for each in api.ec2.calls)

        for n in range(120):  # on bare sockets, so that nothing waits for the answers
            body = f'{{"tags": {{"n": "{n}"}}}}'
            raw = stack.enter_context(socket.create_connection(("127.0.0.1", api.service.port)))
            head = (
                f"PUT /v1/instances/{noisy}/claims/c{n}?wait=0 HTTP/1.1\r\nHost: x\r\n"
                f"Authorization: {agent.headers['authorization']}\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            raw.sendall((head + body).encode())
        eventually(searches)

        claimed = neighbour.put(f"/v1/instances/{quiet}/claims/db", json={"tags": GROUP})

        assert claimed.status_code == 200, claimed.text
        assert searches() < 70


@pytest.mark.slow
def test_unfinished_attachments_are_limited_by_instance_and_in_all(tmp_path):
    with deployed(tmp_path, max_unfinished=130, describe_rate=4) as api:
        full, other = api.ec2.add_instance(), api.ec2.add_instance()
        api.ec2.outage = "silent"
        api.admin.put("/v1/pause")

        def ask(method, instance, n):
            return api.admin.request(method, pair(instance, f"vol-{n:017x}"), params={"wait": 0})

        here, why_here = until_refused(lambda n: ask("PUT", full, n), most=200)
        in_all, why_in_all = until_refused(lambda n: ask("PUT", other, 1000 + n), most=200)

        assert (here, in_all) == (128, 2)
        assert "128 attachments of this instance" in why_here and "130 attachments" in why_in_all
        assert ask("DELETE", other, 5000).status_code == 429
        assert ask("PUT", full, 0).status_code == 202  # a repeat adds nothing
        assert ask("DELETE", full, 1).status_code == 202  # nor does a withdrawal
