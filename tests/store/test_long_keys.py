"""Keys of any length are stored on both databases, and those that 0.2.0 stored are still found."""

import random

from sqlalchemy import Text

from attachsvc.common.tags import CLASS_TAG, GROUP_TAG
from attachsvc.service.core.claim.claim import Claim, Phase, Terms
from attachsvc.service.core.dataset.dataset import Claimed, VolumeSet
from attachsvc.service.core.dataset.inventory import Entry
from attachsvc.service.core.dataset.known_volume import KnownVolume, Made
from attachsvc.service.core.job.job import Job, JobKind
from attachsvc.service.core.observation import ObservedVolume
from attachsvc.service.store import schema
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import datasets, inventory, known_volumes
from attachsvc.service.store.job import jobs
from attachsvc.service.store.store import transact
from tests.support import released

# Each is an id, a word of ours or a digest.
SHORT = {"id", "instance_id", "volume_id", "job_id", "snapshot_id", "dataset_id", "replaced_by"}
SHORT |= {"reserved_volume", "held_volume", "key", "state", "phase", "kind", "reserved_letter"}
SHORT |= {"digest", "set_digest", "hash", "line"}
# The API bounds a claim's name, and EC2 a tag's value. The tests below store the longest.
BOUNDED = {"name", "group_name", "class_name"}


def noise(length, seed=0):
    """PostgreSQL compresses an index entry, so a long one must not be repetitive."""
    dice = random.Random(seed)
    return "".join(chr(dice.randrange(0x20000, 0x2A000)) for _ in range(length))


def test_only_short_text_is_indexed():
    tables = schema.metadata.tables.values()
    indexes = [each for table in tables for each in (table.primary_key, *table.indexes)]

    indexed = {e.name for index in indexes for e in index.columns if isinstance(e.type, Text)}

    assert indexed == SHORT | BOUNDED


def longest_tags(group):
    return {noise(128, n): noise(256, n) for n in range(47)} | {GROUP_TAG: group}


def volume(volume_id, tags):
    return ObservedVolume(volume_id, "us-east-1a", "available", tags=tags)


def test_a_claim_with_the_longest_name_group_and_tags_waits_its_turn(do):
    group = noise(256)
    terms = Terms(longest_tags(group), noise(256), same=noise(128), class_name=noise(256))
    first, second = (
        Claim(f"i-{n}", noise(256), terms, Phase.WAITING, place=n, group=group) for n in (1, 2)
    )

    first, second = do(lambda tx: [claims.save(tx, each, None) for each in (first, second)])

    assert do(lambda tx: claims.get(tx, "i-2", second.name)) == second
    assert do(lambda tx: claims.ahead_of(tx, second, group, 1)) == [first]


def test_claims_with_the_longest_tags_are_told_apart_by_their_last_letter(do):
    first, second = (longest_tags(noise(256)) | {"Name": noise(255) + each} for each in "ab")

    for id, tags in [("vol-1", first), ("vol-2", second)]:
        claimed = Claimed(volume(id, tags), tags, unique=True, found_ids=(id,))
        do(lambda tx, claimed=claimed: datasets.note_claimed(tx, claimed))

    found = do(lambda tx: [datasets.claimed_by(tx, each) for each in (first, second)])
    assert [[e.volume_ids for e in each] for each in found] == [[["vol-1"]], [["vol-2"]]]


def test_the_largest_set_with_the_longest_tags_keeps_its_members(do):
    ours, other = (VolumeSet(noise(128), noise(256, 1), noise(256, seed)) for seed in (2, 3))
    ids = [f"vol-{n:017x}" for n in range(32)]

    for id in ids:
        tags = ours.tags | {"disk": noise(256, id)}
        claimed = Claimed(volume(id, tags), tags, ours)
        do(lambda tx, claimed=claimed: datasets.note_claimed(tx, claimed))

    assert [each.volume_ids for each in do(lambda tx: datasets.of_sets(tx, [ours]))] == [ids]
    assert do(lambda tx: datasets.of_sets(tx, [other])) == []


def test_a_volume_that_was_made_with_the_longest_tags_is_known(do):
    tags = longest_tags(noise(256)) | {CLASS_TAG: noise(256, 1)}
    known = KnownVolume("vol-1", Made("job-1", 1, "us-east-1a", tags, tags[CLASS_TAG]))

    do(lambda tx: known_volumes.save(tx, [known]))

    assert do(lambda tx: known_volumes.get(tx, "vol-1")) == known
    assert do(lambda tx: known_volumes.ids_made_in_class(tx, tags[CLASS_TAG], 0)) == {"vol-1"}


def test_a_volume_with_the_longest_class_and_group_is_counted(do):
    group, class_name = noise(256), noise(256, 1)
    listed = Entry(volume("vol-1", longest_tags(group) | {CLASS_TAG: class_name}), 1)

    do(lambda tx: inventory.save(tx, {"vol-1": listed}))

    assert do(lambda tx: inventory.count_in_class(tx, class_name, [group])).listed == 1


def test_a_long_idempotency_key_finds_its_job(do):
    key = noise(2000)
    job = do(lambda tx: jobs.save(tx, Job("job-1", JobKind.DELETE, "on-call", 1), None))

    do(lambda tx: jobs.add_key(tx, job.id, key))

    assert do(lambda tx: jobs.by_key(tx, key)) == job
    assert do(lambda tx: jobs.by_key(tx, key[:-1])) is None


def test_the_keys_of_0_2_0_are_found_after_the_migration(url):
    dump = released.read_dump("database-0.2.0")
    with released.opened(dump) as old:
        [(_, volume_id)] = old.execute("SELECT * FROM claimed_volumes")
        [(key, job_id)] = old.execute("SELECT * FROM job_keys")

    def look_up(tx):
        [dataset] = datasets.claimed_by(tx, {GROUP_TAG: "db", "broker": "1", "disk": "log"})
        assert dataset.volume_ids == [volume_id]
        assert datasets.of_sets(tx, [VolumeSet("broker", "1", "db")]) == [dataset]
        assert jobs.by_key(tx, key).id == job_id

    with released.upgraded(dump, url) as database:
        transact(database, 1, look_up)
