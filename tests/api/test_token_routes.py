"""Admins make and revoke tokens over HTTP, and no held request outlives its token."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime

import pytest

from attachsvc.service.api.app import ROUTES
from attachsvc.service.api.intake.request import ApiRequest
from attachsvc.service.store.operation import tokens
from tests.api.deployment import GROUP, deployed, devices, pair, problem
from tests.support.environment import eventually


def make(api, role="viewer", **fields):
    reply = api.admin.post("/v1/tokens", json={"role": role} | fields)
    assert reply.status_code == 201 and reply.headers["cache-control"] == "no-store"
    return reply.json()


def test_a_token_works_at_once_and_ends_at_once(api):
    made = make(api, "operator", name="deploy", expires_in=90)
    holder = api.caller(made["token"])
    created, expires = (datetime.fromisoformat(made[each]) for each in ("created_at", "expires_at"))
    assert (expires - created).total_seconds() == pytest.approx(90, abs=0.01)
    assert holder.get("/v1/status").status_code == 200

    revoked = api.admin.delete(f"/v1/tokens/{made['id']}").json()["items"]

    assert revoked == [{key: value for key, value in made.items() if key != "token"}]
    assert holder.get("/v1/status").status_code == 401
    assert problem(api.admin.delete(f"/v1/tokens/{made['id']}")).startswith("404 token_not_found")
    told = [(each["kind"], each["actor"]) for each in api.events() if made["id"] in each["detail"]]
    assert told == [("token_created", "on-call"), ("token_revoked", "on-call")]
    assert made["token"] not in api.service.log.read_text()


def test_the_list_is_paged_and_a_name_revokes_all_that_have_it(api):
    made = [make(api, name="ci/a b") for _ in range(3)]
    listed, cursor = [], {}
    while cursor is not None:
        page = api.admin.get("/v1/tokens", params={"limit": 2} | cursor).json()
        listed, cursor = listed + page["items"], page["next"] and {"cursor": page["next"]}

    ids = sorted(each["id"] for each in made)
    assert [each["id"] for each in listed if each["name"] == "ci/a b"] == ids
    assert not {"token", "hash"} & set(listed[0])
    revoked = api.admin.delete("/v1/tokens/ci%2Fa%20b").json()["items"]
    assert sorted(each["id"] for each in revoked) == ids


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"role": "root"}, "role"),
        ({"role": "agent"}, "needs instance_id"),
        ({"role": "admin", "instance_id": "i-0123abcd"}, "no other role takes it"),
        ({"role": "admin", "name": "attachsvc"}, "the service's own"),
        ({"role": "admin", "name": "a\n"}, "name"),
        ({"role": "admin", "expires_in": 0}, "expires_in"),
        ({"role": "admin", "expires": 60}, "not a field"),
    ],
)
def test_a_bad_request_names_its_cause(api, body, cause):
    answer = problem(api.admin.post("/v1/tokens", json=body))

    assert answer.startswith("422") and cause in answer


def test_with_auth_off_nobody_can_make_one_for_later(tmp_path):
    with deployed(tmp_path, auth="off") as api:
        answer = problem(api.stranger.post("/v1/tokens", json={"role": "admin"}))

    assert answer.startswith("403") and "on the database" in answer


@pytest.fixture
def long_polls(api, ec2):
    """Requests that would each wait for a minute."""
    instance = ec2.add_instance()
    tags = GROUP | {"for": instance}
    volume = ec2.add_volume(tags=tags)
    api.admin.put("/v1/pause")
    claim, wait = f"/v1/instances/{instance}/claims/db", {"wait": 60}
    api.admin.put(claim, json={"tags": tags}, params={"wait": 0})
    idle = ec2.add_instance()
    known = {"If-None-Match": api.admin.get(devices(idle)).headers["etag"]}
    yield [
        lambda http: http.get(devices(idle), params=wait, headers=known),
        lambda http: http.get("/v1/events", params=wait | {"volume_id": "vol-0123abcd"}),
        lambda http: http.get(pair(instance, volume), params=wait),
        lambda http: http.put(pair(instance, volume), params=wait),
        lambda http: http.get(claim, params=wait),
    ]
    api.admin.delete(claim, params={"wait": 0})
    api.admin.delete("/v1/pause")


@pytest.mark.parametrize("how", ["revoked", "revoked on the database", "expired"])
def test_a_held_request_ends_with_its_token_and_no_other(api, long_polls, how, monkeypatch):
    held, hold = [], ApiRequest.hold

    def hold_an_hour_later(request, seconds):
        if ends := request.who.expires_at:
            request.caller = replace(request.who, expires_at=ends - 3600)
        held.append(request)
        return hold(request, seconds)

    monkeypatch.setattr(ApiRequest, "hold", hold_an_hour_later)
    made = make(api, "operator", expires_in=3600.5 if how == "expired" else None)
    holder, bystander = api.caller(made["token"]), make(api)
    with ThreadPoolExecutor(len(long_polls) + 1) as threads:
        other = threads.submit(long_polls[0], api.caller(bystander["token"]))
        replies = [threads.submit(each, holder) for each in long_polls]
        eventually(lambda: len(held) > len(long_polls))

        if how == "revoked":
            api.admin.delete(f"/v1/tokens/{made['id']}")
        elif how != "expired":
            api.transact(lambda tx: tokens.revoke(tx, made["id"], "test"))

        answers = {problem(each.result(30)) for each in replies}
        still_held = not other.done()
        api.admin.delete(f"/v1/tokens/{bystander['id']}")

    [answer] = answers
    assert answer.startswith("401") and "during the wait" in answer and still_held


def test_every_route_that_waits_says_so_to_the_guard():
    """`hold` is what ties a request to its token."""
    waiting = [each for each in ROUTES if "wait" in {it.name for it in each.dependant.query_params}]

    assert waiting
    assert [each.name for each in waiting if ".hold(" not in inspect.getsource(each.endpoint)] == []
    reads = [each for each in waiting if each.methods == {"GET"}]  # these wait only when asked to
    assert {inspect.signature(each.endpoint).parameters["wait"].default for each in reads} == {0}
