"""A small fleet in two zones that runs one workload, whose volumes come from a class."""

import math
from dataclasses import dataclass, field

from sqlalchemy import select

from attachsvc.store import jobs, meta, schema
from tests.simulation.story import GROUPS, Story
from tests.support.ec2sim import ZONE

ZONES = (ZONE, "us-east-1b")
CLASS_TAG, SET_KEY = "attachsvc:class", "member"
CLASS, ROOMY_CLASS = "main", "roomy"
SIZE, MAX_SIZE = 8, 20  # GiB
KEPT_FOR = 6  # seconds, where the class deletes what is idle or replaced
_JOB_STATES = select(schema.jobs.c.id, schema.jobs.c.state)


@dataclass(frozen=True)
class Workload:
    """Each instance makes one claim for each disk. The claim's name is the value of its tag."""

    disks: tuple
    terms: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)

    def tags_of(self, disk):
        return {"disk": disk} | self.tags


DATABASE = Workload(("db",), {"unique": True})
POOL = Workload(("cache",))
BROKERS = Workload(("data", "log"), {"same": SET_KEY})
WORKLOADS = (
    DATABASE,
    POOL,
    BROKERS,
    Workload(("db",), {"unique": True, "per_zone": True}),
    Workload(("data", "log"), {"unique": True, "same": SET_KEY}),
    Workload(("data", "log"), {"unique": True, "same": SET_KEY}, {SET_KEY: "primary"}),
)


@dataclass
class ListedJob:
    """What a list of the jobs would have shown of one, and when by the true time."""

    began: float
    ended: float = math.inf
    state: str = "running"
    last: object = None  # the job, once it has ended


class VolumeStory(Story):
    def __init__(self, database, seed):
        self.jobs, self.pauses = {}, []  # by id; [from, until]
        super().__init__(database, seed)

    def _more_settings(self):
        random = self.random
        self.workload = random.choices(WORKLOADS, (3, 2, 3, 1, 1, 2))[0]
        limits = (1, 2, 3, 8) if self.workload is POOL else (2, 3, 8, 8, 8)
        self.max_volumes = random.choice(limits) * len(self.workload.disks)
        self.rules = self.some(follow_zone=0.85, delete_after_idle=0.6, delete_replaced_after=0.5)
        rules = {name: name == "follow_zone" or f"{KEPT_FOR}s" for name in self.rules}
        usual = {"groups": [GROUPS[0]], "size": f"{SIZE}GiB", "max_size": f"{MAX_SIZE}GiB"}
        return {
            "classes": {
                CLASS: usual | rules | {"max_volumes": self.max_volumes},
                ROOMY_CLASS: usual | {"max_volumes": 99, "follow_zone": True},
            }
        }

    def _arrange_fleet(self):
        for zone in (*ZONES, *self.random.choices(ZONES, k=self.random.randint(0, 1))):
            self.add_instance(GROUPS[0], zone)
        if self.random.random() < 0.3:  # someone else made them, and tagged them for the class
            in_set = {SET_KEY: "0"} if "same" in self.workload.terms else {}
            for disk in self.workload.disks:
                tags = {CLASS_TAG: CLASS} | in_set | self.workload.tags_of(disk)
                self.add_volume(GROUPS[0], tags)
        self.ec2.on_created = self.volumes.append

    def _arrange_faults(self):
        super()._arrange_faults()
        random, ec2 = self.random, self.ec2
        seconds = random.choice(((0, 0.1), (0.2, 1.5)))
        ec2.create_seconds = ec2.modify_seconds = ec2.delete_seconds = seconds
        ec2.snapshot_seconds = random.choice(((0, 0.5), (1, 5)))
        ec2.optimize_seconds = random.choice((1, 600))
        ec2.chances |= dict.fromkeys(self.some(vanish=0.15, spoil_snapshot=0.15), 0.25)
        if random.random() < 0.1:
            ec2.volume_quota = random.randint(1, 3)

    def existing_volumes(self):
        return [each for each in self.volumes if self.ec2.volume(each)]

    def note_write(self):
        self.world.transact(self._note_jobs_and_pause, write=False)

    def _note_jobs_and_pause(self, tx):
        now = self.now()
        for id, state in tx.run(_JOB_STATES).all():
            listed = self.jobs.setdefault(id, ListedJob(now))
            if state != listed.state:
                listed.state, listed.ended, listed.last = state, now, jobs.get(tx, id)
        was_paused = bool(self.pauses) and self.pauses[-1][1] == math.inf
        if was_paused or any(e.kind == "pause" and e.ended >= now for e in self.notes.troubles):
            if meta.pause(tx) and not was_paused:
                self.pauses.append([now, math.inf])
            elif was_paused and not meta.pause(tx):
                self.pauses[-1][1] = now

    def unfinished_jobs(self):
        return [id for id, each in self.jobs.items() if each.state == "running"]
