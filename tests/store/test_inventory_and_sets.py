"""The queries of the inventory and of claims, which must mean the same in both databases."""

from functools import partial

from attachsvc.common.errors import Problem
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.attachment.record import Record
from attachsvc.service.core.attachment.steps import change
from attachsvc.service.core.claim.claim import Claim, Phase, Terms
from attachsvc.service.core.dataset.dataset import Claimed, VolumeSet
from attachsvc.service.core.dataset.inventory import entry_of
from attachsvc.service.core.observation import ObservedVolume
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import datasets, inventory, set_aside

ZONE = "us-east-1a"


def volume(volume_id, **tags):
    return ObservedVolume(volume_id, ZONE, "available", tags={GROUP_TAG: "ci", **tags})


def test_the_inventorys_filters_are_literal(do):
    volumes = [volume("vol-1", role="pg"), volume("vol-2", role="PG"), volume("vol-3", role="\0%")]
    do(lambda tx: inventory.save(tx, {each.id: entry_of(each, 1) for each in volumes}))
    do(lambda tx: set_aside.mark(tx, volumes[1], "its key"))

    def found(**filters):
        entries = do(lambda tx: inventory.page(tx, inventory.Query(10, **filters)))
        return [each.volume.id for each in entries]

    assert found(tags=("role=pg",)) == ["vol-1"]
    assert found(tags=("role=\0%",)) == ["vol-3"]
    assert found(tags=("role=%",)) == []
    assert found(set_aside=True) == ["vol-2"]
    assert found(set_aside=False, zone=ZONE, after="vol-1") == ["vol-3"]


def test_claims_find_the_volumes_that_were_let_go_lately(do):
    failed = Record("i-1", "vol-1", error=Problem("ec2_refused", "its key"))
    do(lambda tx: attachments.apply(tx, change(failed) + change(Record("i-2", "vol-2"))))

    assert do(lambda tx: attachments.let_go_since(tx, 999)) == ["vol-2"]
    assert do(lambda tx: attachments.let_go_since(tx, 1001)) == []


def test_a_set_has_each_of_its_volumes_once(do):
    broker = VolumeSet("broker", "0", "ci")
    for volume_id, disk in [("vol-1", "data"), ("vol-2", "log"), ("vol-2", "log")]:
        claimed = Claimed(volume(volume_id), {GROUP_TAG: "ci", "disk": disk}, broker)
        do(lambda tx, claimed=claimed: datasets.note_claimed(tx, claimed))

    [found] = do(lambda tx: datasets.of_sets(tx, [broker, VolumeSet("broker", "0", None)]))

    assert found.volume_ids == ["vol-1", "vol-2"]
    assert do(lambda tx: datasets.of_volume(tx, "vol-2")) == found


def test_the_queue_is_of_one_group_and_in_order(do):
    def claim(instance_id, place, group="ci", phase=Phase.WAITING):
        new = Claim(instance_id, "c", Terms({}, "test"), phase, place=place, group=group)
        return do(lambda tx: claims.save(tx, new, None))

    last, second, first = claim("i-1", 3), claim("i-3", 2), claim("i-2", 2)
    claim("i-4", 1, group="CI")
    held = claim("i-5", 1, phase=Phase.HELD)
    claim("i-6", 1, phase=Phase.ENDED)

    assert do(lambda tx: claims.ahead_of(tx, last, "ci", 2)) == [first, second]
    assert do(lambda tx: claims.ahead_of(tx, second, "ci", 2)) == [first]
    assert do(lambda tx: claims.page(tx, None, None, ("i-4", "c"), 10)) == [held]
    assert [do(lambda tx, at=at: claims.prune(tx, at, 10)) for at in (999, 1001)] == [0, 1]


def test_a_long_queue_is_loaded_only_as_far_as_it_can_matter(do):
    def claim(number, pool, **terms):
        terms = Terms({"pool": pool}, f"agent {number}", **terms)
        new = Claim(f"i-{number:02}", "c", terms, Phase.WAITING, place=number, group="ci")
        return do(lambda tx: claims.save(tx, new, None))

    line = [claim(number, "a") for number in range(20)]
    other = [claim(number, "b") for number in range(20, 25)]
    unique = [claim(number, "c", unique=True) for number in range(25, 29)]
    last = claim(29, "a")

    assert do(lambda tx: claims.ahead_of(tx, last, "ci", 2)) == line[:2] + other[:2] + unique
    assert do(lambda tx: claims.ahead_of(tx, last, "ci", 0)) == []
    before = [do(partial(claims.just_before, claim=e)) for e in (last, other[0], unique[1])]
    assert before == [[line[-1]], [], []]
