"""What per_zone, same, class and skip_damaged make of a claim."""

import pytest

from attachsvc.agent.model.wanted import joint_claim
from attachsvc.agent.sources.combine import Workload, combine
from attachsvc.agent.sources.workload_file import WorkloadError, parse_mount

TAGS = {"role": "data"}


def mount(keys, name="db"):
    return parse_mount(name, {"path": f"/srv/{name}", "tags": TAGS} | keys)


@pytest.mark.parametrize(
    ("before", "added"),
    [
        ({}, {"class": "db", "per_zone": True}),
        ({"same": "broker"}, {"class": "db", "per_zone": True}),
        ({"pool": True}, {"class": "cache", "skip_damaged": True}),
    ],
)
def test_keys_that_only_say_how_to_get_a_volume_keep_the_claims_name(before, added):
    assert mount(before).claim.name == mount(before | added).claim.name


def test_another_same_is_another_claim():
    assert len({mount(keys).claim.name for keys in ({}, {"same": "a"}, {"same": "b"})}) == 3


@pytest.mark.parametrize(
    ("keys", "unique"),
    [
        ({}, True),
        ({"pool": True}, False),
        ({"same": "broker"}, False),
        ({"same": "broker", "per_zone": True}, True),
        ({"same": "broker", "tags": TAGS | {"broker": "2"}}, True),
    ],
)
def test_a_set_is_unique_only_where_the_workload_says_which(keys, unique):
    assert mount(keys).claim.unique == unique


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tags": None, "volume": "vol-0123456789abcdef0", "class": "db"}, "class goes with tags"),
        ({"tags": None, "volume": "vol-0123456789abcdef0", "same": "a"}, "same goes with tags"),
        ({"pool": True, "per_zone": True}, "leave out per_zone"),
        ({"skip_damaged": True}, "needs pool = true"),
        ({"skip_damaged": True, "pool": True, "same": "a"}, "would split a set"),
        ({"same": ""}, "same: expected the key of a tag"),
        ({"same": True}, "same: expected text"),
        ({"class": "a/b"}, "class: expected a name"),
        ({"class_name": "db"}, "unknown key"),
        ({"clas": "db"}, r"did you mean class\?"),
    ],
)
def test_keys_that_make_no_sense_are_refused_by_name(keys, message):
    with pytest.raises(WorkloadError, match=message):
        mount(keys)


def test_workloads_that_share_a_volume_need_name_its_class_only_once():
    claim = joint_claim([mount({"per_zone": True}, "a"), mount({"class": "db"}, "b")])

    assert (claim.per_zone, claim.class_name) == (True, "db")


def test_workloads_that_share_a_volume_cannot_name_two_classes():
    workloads = [Workload(n, f"{n}.toml", (mount({"class": n}, n),)) for n in "ab"]

    wanted = combine([lambda: workloads], "/state", "/run")

    assert wanted.mounts == () and "class: b.toml says b" in wanted.mistakes[0].detail
