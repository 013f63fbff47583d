"""A snapshot has its volume's tags, which therefore prove little about who may start from it."""

import pytest

from tests.support.jobs import GROUP, IN_DB, JobClient, db_class
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

COST, SEED, OF_DB = {"cost-centre": "42"}, {"cache": "main"}, IN_DB | {"attachsvc:class": "db"}


async def tags_of_snapshots(jobs, *volumes, **body):
    job = await jobs.snapshot(*volumes, **body)
    return job, jobs.world.ec2.snapshot(job.snapshot_ids[0]).tags


async def test_a_snapshot_has_its_volumes_tags_but_its_own_job(begin):
    _, jobs = await begin(tags=COST)
    volume = (await jobs.move(await jobs.settled_volume(tags={"role": "a", "x": "1"}))).volume_id

    job, tags = await tags_of_snapshots(jobs, volume, tags={"x": "2"})

    assert tags.pop("attachsvc:dataset")
    assert tags == OF_DB | COST | {"role": "a", "x": "2", "attachsvc:job": job.id}


async def test_volumes_move_and_sets_are_snapshotted_where_everything_needs_a_cost_tag(begin):
    world, jobs = await begin(tags=COST)
    ec2, instance = world.ec2, world.ec2.add_instance()
    ec2.required_tags = set(COST)
    # These two are older than the class's tag.
    pair = [ec2.add_volume(on=instance, tags=OF_DB | {"disk": d, "n": "1"}) for d in "ab"]

    job, tags = await tags_of_snapshots(jobs, *pair)

    assert tags == OF_DB | COST | {"n": "1", "attachsvc:job": job.id}
    assert (await jobs.move(await jobs.settled_volume())).state == "done"


async def test_a_volumes_tags_give_way_where_there_are_too_many(begin):
    world, jobs = await begin(tags=COST)
    volume = world.ec2.add_volume(tags={f"a{n}": "" for n in range(47)} | OF_DB | COST)

    job, tags = await tags_of_snapshots(jobs, volume, tags=SEED)

    assert len(tags) == 50
    assert tags.items() >= (OF_DB | COST | SEED | {"attachsvc:job": job.id}).items()


async def seeded(start):
    """The class db starts from a snapshot, and the class other is another group's."""
    other = {"other": {"groups": ["other"], "size": "8GiB", "max_volumes": 9}}
    world = await start(classes=db_class(snapshot=SEED, follow_zone=True) | other)
    return world, JobClient(world)


@pytest.mark.parametrize("beside", [None, {GROUP: "other"}, OF_DB])
async def test_a_class_does_not_start_from_tags_that_another_groups_agent_chose(start, beside):
    (world, jobs), theirs = await seeded(start), {GROUP: "other", "attachsvc:class": "other"}
    instance = world.ec2.add_instance()
    tags = [theirs, beside] if beside else [theirs]
    volumes = [world.ec2.add_volume(on=instance, tags=SEED | each) for each in tags]
    assert (await jobs.snapshot(*volumes)).state == "done"

    assert (await refusal(jobs.create())).code == "snapshot_not_found"


async def test_a_class_starts_from_a_seed_that_no_claim_can_have_tagged(start):
    world, jobs = await seeded(start)
    seed = await jobs.snapshot(world.ec2.add_volume(tags={GROUP: "ci-seed"}), tags=SEED)
    await jobs.move(world.ec2.add_volume(tags=OF_DB | SEED))

    new = world.ec2.volume((await jobs.create()).volume_id)

    assert [new.snapshot] == seed.snapshot_ids


@pytest.mark.parametrize("by", ["an operator", "a pool's claim", "a unique claim"])
async def test_a_class_does_not_start_from_a_copy_that_had_been_replaced(start, by):
    world, jobs = await seeded(start)
    ec2, old = world.ec2, world.ec2.add_volume(tags={GROUP: "ci-seed"})
    while_live = ec2.add_snapshot(old, tags=SEED)
    await jobs.move(old)
    ec2.add_snapshot(old, tags=SEED, started_at=world.now() + 5)  # its schedule goes on

    if by == "an operator":
        got = await jobs.create()
    else:
        terms = {"class_name": "db", "unique": by == "a unique claim"}
        got = await world.claim("data", ec2.add_instance(tags=IN_DB), {"role": "a"}, **terms)

    assert ec2.volume(got.volume_id).snapshot == while_live
