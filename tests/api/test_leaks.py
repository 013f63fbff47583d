"""No route tells an agent of another instance, and none changes what users wrote."""

from dataclasses import replace

import pytest

from attachsvc.common.errors import Problem
from attachsvc.service.api.app import ROUTES
from attachsvc.service.core.attachment.record import Pair
from attachsvc.service.core.attachment.steps import change
from attachsvc.service.store.attachment import attachments
from tests.api.deployment import GROUP, UUID, devices, pair

TAGGED = "i-0aaaaaaaaaaaaaaa1"
BODIES = {"claim": {"tags": GROUP}, "report": {"mounted": []}, "grant_format": {"uuid": UUID}}


@pytest.fixture(scope="module")
def situation(shared):
    """The agent has a volume whose stored texts name a stranger, and wants one that it holds."""
    ec2 = shared.ec2
    instance, agent = shared.agent(GROUP | {"peer": TAGGED})
    stranger, own = ec2.add_instance(tags=GROUP), ec2.add_volume(tags=GROUP)
    claimed = agent.put(f"/v1/instances/{instance}/claims/f", json={"tags": GROUP}).json()
    held = ec2.add_volume(tags=GROUP, on=stranger)
    assert claimed["volume_id"] == own and agent.put(pair(instance, held)).status_code == 409
    shared.admin.put("/v1/pause")

    def as_an_earlier_release_did(tx):
        error = Problem("volume_in_use", f"{own} is attached to {stranger}; detach it", stranger)
        record = attachments.get(tx, Pair(instance, own))
        attachments.apply(tx, change(replace(record, error=error)))

    shared.transact(as_an_earlier_release_did)
    shared.service.stop()
    shared.service.start()
    return instance, agent, stranger, (own, held), claimed["letter"]


def test_the_mapping_hides_stored_texts_and_keeps_tags(api, situation):
    instance, agent, stranger, *_ = situation

    for _ in ("a miss", "a hit"):
        theirs, admins = agent.get(devices(instance)), api.admin.get(devices(instance))

        assert stranger in admins.text and stranger not in theirs.text
        assert theirs.json()["tags"]["peer"] == TAGGED
        assert theirs.headers["etag"] == admins.headers["etag"]
        [error] = [each["error"] for each in theirs.json()["devices"] if each["error"]]
        assert error["holder"] is None and "attached to another instance;" in error["detail"]


def test_no_route_names_another_instance(situation):
    instance, agent, stranger, volumes, letter = situation
    hidden_in = set()

    for route in sorted(ROUTES, key=lambda each: each.methods != {"GET"}):
        [method] = route.methods
        for volume in volumes:
            name = letter if route.name == "get_device" else "f"
            values = {"instance_id": instance, "volume_id": volume, "name": name}
            path = route.path_format.format_map(dict.fromkeys(route.param_convertors, "x") | values)
            query = {each.name: 0 for each in route.dependant.query_params if each.name == "wait"}
            reply = agent.request(method, path, params=query, json=BODIES.get(route.name))

            assert stranger not in f"{reply.text} {reply.headers}", (method, path)
            hidden_in |= {route.name} if "another instance" in reply.text else set()

    assert hidden_in >= {"get_mapping", "get_device", "get_attachment", "get_claim"}
