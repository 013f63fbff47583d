"""A volume is created once, within its class's limits."""

import asyncio
import itertools

import pytest

from tests.support.jobs import IN_DB
from tests.support.replica import Killed
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


async def test_a_new_volume_is_as_its_class_says(begin):
    world, jobs = await begin(iops=4000, throughput=250, kms_key="alias/db", tags={"team": "a"})

    job = await jobs.create(tags={"role": "primary"})

    made = world.ec2.volume(job.volume_id)
    assert (job.state, made.state, made.size, made.type) == ("done", "available", 10, "gp3")
    assert (made.iops, made.throughput, made.encrypted) == (4000, 250, True)
    own = {"attachsvc:class": "db", "attachsvc:job": job.id}
    assert made.tags == {"role": "primary", "team": "a"} | IN_DB | own
    told = [(e.kind, e.actor, e.reason) for e in world.events() if e.kind.startswith("job")]
    assert told == [(kind, "on-call", "a drill") for kind in ("job_requested", "job_done")]


@pytest.mark.parametrize("fault", ["lose_call", "lose_reply", "fail_after", "garble_reply"])
async def test_an_unanswered_call_makes_one_volume(begin, fault):
    world, jobs = await begin()
    world.ec2.lag_reads(9)
    getattr(world.ec2, fault)("CreateVolume", times=2)

    job = await jobs.create()

    assert world.ec2.made_volumes() == [job.volume_id]


async def test_a_call_that_keeps_failing_is_repeated_ever_more_slowly(begin):
    world, jobs = await begin()
    world.ec2.fail_before("CreateVolume", times=8)

    assert (await jobs.create()).state == "done"

    gaps = [b.at - a.at for a, b in itertools.pairwise(world.sent("CreateVolume"))]
    assert [int(each) for each in gaps] == [1, 2, 4, 8, 16, 30, 30, 30]


async def test_a_call_that_lands_late_makes_no_second_volume(begin):
    world, jobs = await begin()
    world.ec2.land_late("CreateVolume", 60)

    job = await jobs.create()
    await asyncio.sleep(90)

    assert world.ec2.made_volumes() == [job.volume_id] and len(world.sent("CreateVolume")) == 2


@pytest.mark.slow
async def test_a_kill_at_any_write_makes_one_volume(begin):
    for fatal in itertools.count():
        world, jobs = await begin()
        world.ec2.lag_reads(8)
        writes = itertools.count()
        world.on_write = lambda replica, _, n=writes, at=fatal: next(n) == at and replica.kill()
        while True:
            try:
                job = await jobs.create(key="once")
                break
            except Killed:
                await world.start()

        assert world.ec2.made_volumes() == [job.volume_id] and len(jobs.all()) == 1
        survived = len(world.replicas) == 1
        await world.close()
        if survived:
            break
    assert fatal > 6


async def test_a_volume_is_found_by_its_tag_once_its_token_has_expired(begin):
    world, jobs = await begin()
    world.ec2.lose_reply("CreateVolume")
    job = await jobs.create(wait=0)
    await world.until(lambda: world.sent("CreateVolume"))

    await world.crash_and_restart(after=13 * 3600)

    assert world.ec2.made_volumes() == [(await jobs.ended(job)).volume_id]
    assert len(world.sent("CreateVolume")) == 1


async def test_a_quota_that_the_first_call_used_up_is_not_believed(begin):
    world, jobs = await begin()
    world.ec2.volume_quota, world.read_timeout = 1, 1
    world.ec2.lag_reads(9, at_least=9)
    await world.crash_and_restart()
    world.ec2.fail_after("CreateVolume")

    job = await jobs.create()

    assert world.ec2.count("CreateVolume", "VolumeLimitExceeded") >= 1
    assert (job.state, world.ec2.made_volumes()) == ("done", [job.volume_id])
    assert "VolumeLimitExceeded" in (await jobs.create(wait=50)).waiting_for


@pytest.mark.parametrize("reply_lost", [False, True])
async def test_a_volume_that_vanishes_fails_for_its_key_and_frees_its_place(begin, reply_lost):
    world, jobs = await begin(kms_key="alias/disabled", max_volumes=1)
    world.ec2.unusable_keys.add("alias/disabled")
    world.ec2.lose_reply("CreateVolume", times=int(reply_lost))

    error = await refusal(jobs.create())

    assert error.code == "create_failed" and "KMS key" in error.detail
    world.ec2.unusable_keys.clear()
    assert (await jobs.create()).state == "done"


async def test_a_class_keeps_its_limit_under_a_burst_and_lagging_reads(begin):
    world, jobs = await begin()
    world.ec2.lag_reads(9)
    world.ec2.add_volume(tags={"attachsvc:class": "db"})
    world.ec2.lose_reply("CreateVolume")

    asked = [await jobs.create(wait=0, tags={"n": str(n)}) for n in range(8)]
    ended = [await jobs.ended(each) for each in asked]

    assert sorted(e.error.code if e.error else e.state for e in ended) == [
        *["class_full"] * 5,
        *["done"] * 3,
    ]
    assert len(world.ec2.made_volumes()) == 3


async def test_a_class_keeps_its_limit_after_a_lost_database(begin):
    world, jobs = await begin(max_volumes=1)
    await jobs.settled_volume()

    await world.lose_database()

    assert (await refusal(jobs.create())).code == "class_full"


async def test_a_key_gives_the_same_job_and_only_for_the_same_request(begin):
    world, jobs = await begin()

    first, second = await asyncio.gather(jobs.create(key="k"), jobs.create(key="k"))

    assert first.id == second.id == (await jobs.create(key="k")).id
    assert (await refusal(jobs.create(key="k", size_gib=20))).code == "invalid_request"
    assert len(world.ec2.made_volumes()) == 1


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ({"class_name": "bd"}, "class_not_found", "'bd'"),
        ({"size_gib": 21}, "class_full", "max_size is 20 GiB"),
        ({"zone": "eu-west-1a"}, "invalid_request", "us-east-1a"),
        ({"class_name": None}, "invalid_request", "a class, a size or a snapshot"),
        ({"tags": {"attachsvc:replaces": "vol-1"}}, "invalid_request", "reserved"),
        ({"tags": {"team": "b"}}, "invalid_request", "sets the tag 'team'"),
        ({"tags": {str(n): "" for n in range(48)}}, "invalid_request", "over 50 tags"),
        ({"snapshot_id": "snap-00000000"}, "snapshot_not_found", "snap-00000000"),
    ],
)
async def test_a_request_that_cannot_work_is_refused_without_a_job(begin, body, code, words):
    _, jobs = await begin(max_size="20GiB", tags={"team": "a"})

    error = await refusal(jobs.create(**body))

    assert (error.code, jobs.all()) == (code, []) and words in error.detail


async def test_a_class_starts_from_its_own_accounts_newest_completed_snapshot(begin):
    world, jobs = await begin(snapshot={"cache": "main"}, initialization_rate=300)
    ec2, main = world.ec2, {"cache": "main"}
    assert (await refusal(jobs.create())).code == "snapshot_not_found"
    source, now = ec2.add_volume(size=30), world.now()
    ec2.add_snapshot(source, tags=main, started_at=now - 900)
    newest = ec2.add_snapshot(source, tags=main, started_at=now - 800)
    ec2.add_snapshot(source, tags=main, started_at=now - 700, state="pending")
    ec2.add_snapshot(source, tags=main, started_at=now - 600, own=False)

    made = ec2.volume((await jobs.create()).volume_id)

    assert (made.snapshot, made.size) == (newest, 30)
    assert world.sent("CreateVolume")[0].params["VolumeInitializationRate"] == 300


@pytest.mark.parametrize(
    ("group", "named", "trusted"), [("db", False, True), ("ci", False, False), ("ci", True, True)]
)
async def test_another_groups_agent_cannot_choose_what_a_class_starts_from(
    begin, group, named, trusted
):
    """DLM copies a volume's tags to its snapshots, and a claim chose those tags."""
    copied = {"cache": "main", "attachsvc:group": group}
    world, jobs = await begin(snapshot=copied if named else {"cache": "main"})
    ec2, source, now = world.ec2, world.ec2.add_volume(), world.now()
    honest = ec2.add_snapshot(source, tags={"cache": "main"}, started_at=now - 900)
    newer = ec2.add_snapshot(source, tags=copied | {"attachsvc:class": "x"}, started_at=now - 800)

    assert ec2.volume((await jobs.create()).volume_id).snapshot == (newer if trusted else honest)


@pytest.mark.slow
async def test_a_pause_holds_a_job_back_until_it_expires(begin):
    world, jobs = await begin()
    await world.ask(lambda it: it.fleet.pause("on-call", None))

    early = await jobs.create(wait=400)
    late = await jobs.create(wait=300)

    assert "paused" in late.waiting_for and (await jobs.ended(early)).error.code == "expired"
    assert world.sent("CreateVolume") == []
    await world.ask(lambda it: it.fleet.resume("on-call"))
    assert (await jobs.ended(late)).state == "done"
