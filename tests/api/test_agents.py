"""What the holder of an agent's token can reach, and what it can learn."""

import pytest

from tests.api.deployment import GROUP, UUID, devices, pair, problem

OTHER_GROUP = {"attachsvc:group": "ci"}
UNKNOWN = "vol-0123456789abcdef0"


def mutations(ec2, volume):
    return [each for each in ec2.calls if each.params.get("VolumeId") == volume]


@pytest.mark.parametrize(
    ("own", "volumes"),
    [(GROUP, OTHER_GROUP), (GROUP, {}), ({}, GROUP), ({}, {}), ({"attachsvc:group": ""},) * 2],
    ids=["other group", "untagged volume", "untagged instance", "neither tagged", "empty tags"],
)
def test_it_is_refused_before_anything_is_reserved(api, ec2, own, volumes):
    (instance, agent), volume = api.agent(own), ec2.add_volume(tags=volumes)
    url = pair(instance, volume)

    replies = [
        agent.put(url, params={"wait": 0}, json={"device": "sdf", "takeover": True}),
        agent.delete(url, params={"wait": 0}),
        agent.put(f"{url}/format", json={"uuid": UUID}),
    ]

    assert {problem(each)[:13] for each in replies} == {"403 forbidden"}
    assert problem(api.admin.get(url)).startswith("404 attachment_not_found")
    assert {each["kind"] for each in api.events(volume_id=volume)} == {"refused"}
    assert not mutations(ec2, volume)


@pytest.mark.parametrize("method", ["PUT", "DELETE", "GET"])
def test_it_cannot_tell_whether_a_volume_outside_its_group_exists(api, ec2, method):
    instance, agent = api.agent()
    held = ec2.add_volume(tags=OTHER_GROUP, on=ec2.add_instance(tags=OTHER_GROUP))

    answers = {
        problem(agent.request(method, pair(instance, volume))).replace(volume, "VOLUME")
        for volume in (held, ec2.add_volume(tags=OTHER_GROUP), UNKNOWN)
    }

    assert len(answers) == 1


def test_it_cannot_tell_whether_another_instance_exists(api, ec2):
    _, agent = api.agent()
    others = ec2.add_instance(tags=GROUP), "i-0123456789abcdef0", "nonsense"

    [answer] = {problem(agent.get(devices(each))) for each in others}

    assert answer.startswith("403 forbidden")


def test_it_is_not_told_who_holds_a_volume(api, ec2):
    (instance, agent), holder = api.agent(), ec2.add_instance(tags=GROUP)
    volume = ec2.add_volume(tags=GROUP | {"role": holder[2:]}, on=holder)
    url = pair(instance, volume)

    replies = [
        agent.put(url),
        agent.put(url, json={"takeover": True}),
        agent.get(url),
        agent.put(f"/v1/instances/{instance}/claims/db", json={"tags": {"role": holder[2:]}}),
    ]

    assert [each.status_code for each in replies] == [409, 409, 200, 409]
    for each in replies:
        assert holder not in each.text and "another instance" in each.text
        assert (each.json().get("error") or each.json())["holder"] is None
    assert api.admin.put(url).json()["holder"] == holder


def test_it_takes_over_only_from_its_own_group(api, ec2):
    instance, agent = api.agent()
    holder = ec2.add_instance(tags=OTHER_GROUP, state="stopped")
    volume = ec2.add_volume(tags=GROUP, on=holder)

    reply = agent.put(pair(instance, volume), json={"takeover": True})

    assert problem(reply).startswith("403 forbidden") and ec2.holders(volume) == [holder]


def test_its_claims_stay_within_its_group(api, ec2):
    instance, agent = api.agent()
    volume = ec2.add_volume(tags=OTHER_GROUP | {"for": instance})
    url = f"/v1/instances/{instance}/claims/db"

    assert "no_volume_free: no volume" in problem(agent.put(url, json={"tags": {"for": instance}}))
    assert problem(agent.put(url, json={"tags": OTHER_GROUP})).startswith("403")
    assert not mutations(ec2, volume)


def test_it_may_release_what_it_attached_after_the_tags_have_changed(api, ec2):
    (instance, agent), volume = api.agent(), ec2.add_volume(tags=GROUP)
    assert agent.put(pair(instance, volume)).status_code == 200
    ec2.set_tags(volume, OTHER_GROUP)

    assert agent.put(pair(instance, volume)).status_code == 403
    assert agent.delete(pair(instance, volume)).json()["state"] == "detached"


def test_an_instance_that_has_left_the_group_gets_no_more(api, ec2):
    (instance, agent), volume = api.agent(), ec2.add_volume(tags=GROUP)
    assert agent.get(devices(instance)).json()["tags"] == GROUP
    ec2.set_tags(instance, OTHER_GROUP)

    assert problem(agent.put(pair(instance, volume))).startswith("403 forbidden")
    assert not mutations(ec2, volume)


def test_tags_that_cannot_be_read_allow_nothing(api, ec2):
    (instance, agent), volume = api.agent(), ec2.add_volume(tags=GROUP)
    ec2.denied.add("DescribeVolumes")

    assert problem(agent.put(pair(instance, volume))).startswith("503 unavailable")

    ec2.calm()
    assert api.admin.get(pair(instance, volume)).status_code == 404


def test_its_report_has_no_say_over_another_instances_volume(api, ec2):
    (liar, agent), (owner, honest) = api.agent(), api.agent()
    volume = ec2.add_volume(tags=GROUP)
    assert honest.put(pair(owner, volume)).status_code == 200

    lie = {"mounted": [volume], "filesystems": [volume]}
    assert agent.put(f"/v1/instances/{liar}/report", json=lie).json()["mountable"] == []

    assert honest.put(f"{pair(owner, volume)}/format", json={"uuid": UUID}).status_code == 200
    assert honest.delete(pair(owner, volume)).json()["state"] == "detached"


def test_its_own_names_are_not_mistaken_for_other_instances(api, ec2):
    instance, agent = api.agent()
    ec2.add_volume(tags=GROUP | {"for": instance})
    name = "data.i-0123abcd"

    claimed = agent.put(f"/v1/instances/{instance}/claims/{name}", json={"tags": {"for": instance}})

    assert claimed.json()["claim"] == name
    assert name in [each["claim"] for each in agent.get(devices(instance)).json()["devices"]]
