"""Events by kind, and the list of kinds in the spec and the manual."""

import re
from concurrent.futures import ThreadPoolExecutor

from attachsvc import Client, wire
from attachsvc.common.events import Kind
from tests.api.deployment import pair, problem
from tests.api.test_docs import SPEC, table


def test_only_the_kinds_asked_for_are_told(api, ec2):
    instance, volume = ec2.add_instance(), ec2.add_volume()
    api.admin.put(pair(instance, volume))
    api.admin.delete(pair(instance, volume))

    with Client(api.service.url, token=api.token("viewer")) as client:
        one = list(client.events(volume=volume, kind="attach_requested"))
        two = list(client.events(volume=volume, kind=["detached", "attached", "attached"]))

    assert [(each.kind, each.state) for each in one] == [("attach_requested", "attaching")]
    assert [(each.kind, each.state) for each in two] == [("attached",) * 2, ("detached",) * 2]


def test_a_long_poll_waits_for_its_kind(api, ec2):
    instance, volume = ec2.add_instance(), ec2.add_volume()

    with ThreadPoolExecutor() as pool:
        poll = pool.submit(api.events, volume_id=volume, kind="detached", wait=50)
        api.admin.put(pair(instance, volume))
        assert not poll.done()
        api.admin.delete(pair(instance, volume))

        assert [each["kind"] for each in poll.result()] == ["detached"]


def test_a_misspelled_kind_is_refused_with_the_choices(admin):
    answer = problem(admin.get("/v1/events", params={"kind": "atached"}))

    assert answer.startswith("422 invalid_request") and "kind" in answer and "'attached'" in answer


def test_the_manual_and_the_spec_list_every_kind():
    schemas = SPEC["components"]["schemas"]
    in_reply = schemas["Event"]["properties"]["kind"]["description"]

    assert {kind for kinds, _ in table("Events") for kind in kinds.split(", ")} == set(Kind)
    assert set(schemas["Kind"]["enum"]) == set(Kind) <= set(re.findall(r"\w+", in_reply))


def test_a_reply_may_have_a_kind_from_a_later_release(api):
    known = api.events(kind="token_created")[0]

    assert wire.Event.model_validate(known | {"kind": "later"}).kind == "later"
    assert (
        SPEC["components"]["schemas"]["Event"]["properties"]["kind"]
        .keys()
        .isdisjoint({"enum", "$ref"})
    )
