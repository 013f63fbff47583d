"""The queries of the inventory and of claims, which must mean the same in both databases."""

from attachsvc.service.core.dataset.claims import Search

from attachsvc.common.errors import Problem
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.attachment.record import ClaimTerms, Record, VolumeSet
from attachsvc.service.core.attachment.steps import change
from attachsvc.service.core.dataset.inventory import entry_of
from attachsvc.service.core.observation import ObservedInstance, ObservedVolume
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import inventory, set_aside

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


def test_claims_find_recent_endings_and_a_sets_other_volumes(do):
    failed = Record("i-1", "vol-1", error=Problem("ec2_refused", "its key"))
    do(lambda tx: attachments.apply(tx, change(failed) + change(Record("i-2", "vol-2"))))
    broker = VolumeSet("broker", "0", "ci")
    for _ in range(2):
        do(lambda tx: claims.note_member(tx, broker, "vol-2"))
    instance = ObservedInstance("i-1", ZONE, "running", "m5.large")
    search = Search("c", {}, ClaimTerms("test"), instance, volumes=[volume("vol-1")])

    def failures(since, instances):
        return [each.volume_id for each in do(lambda tx: claims.failed_since(tx, since, instances))]

    assert failures(999, None) == failures(999, ["i-1"]) == ["vol-1"]
    assert failures(1001, None) == failures(999, ["i-2"]) == []
    assert do(lambda tx: claims.let_go_since(tx, 999)) == ["vol-2"]
    assert do(lambda tx: claims.let_go_since(tx, 1001)) == []
    assert list(do(lambda tx: claims.stored_for(tx, search, broker)).by_volume) == [
        "vol-1",
        "vol-2",
    ]
