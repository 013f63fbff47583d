"""One seed's story: a small fleet, and the replicas that serve it. `actions` is what happens."""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from random import Random

from attachsvc.common.errors import Error
from tests.simulation.notes import Notes, Trouble
from tests.support.ec2sim import ZONE
from tests.support.ec2sim.faults import ATTACH_FAULTS, CALL_FAULTS
from tests.support.replica import Killed
from tests.support.world import World

SETTLE_TIME = 2
SETTINGS = {
    "settle_time": SETTLE_TIME,
    "attach_timeout": 5,
    "detach_timeout": 5,
    "queue_timeout": 30,
    "reconcile_interval": 8,
    "watch_time": 25,
    "lapse_time": 12,
}
POOL = {"pool": "cache"}
LARGE_POOL = 101  # volumes, from which on the service no longer lists a pool whole
GROUP_TAG, GROUPS = "attachsvc:group", ("blue", "green")


@dataclass
class Agent:
    token: str | None = None
    reporting: asyncio.Lock = field(default_factory=asyncio.Lock)
    mounts: list = field(default_factory=list)


class Story:
    def __init__(self, database, seed):
        self.seed = seed
        self.random = random = Random(seed)
        self.extras = Random(f"{seed} extras")  # for what leaves the rest of the plot as it is
        self.replica_count = 2 if random.random() < 0.25 else 1
        tight = {"mutation_burst": 2, "mutation_rate": 0.5} if random.random() < 0.15 else {}
        settings = SETTINGS | tight | self._more_settings()
        self.world = World(database, seed=seed, shared=self.replica_count > 1, **settings)
        self.ec2, self.now, self.notes = self.world.ec2, self.world.now, Notes()
        self.began, self.calm_from = self.now(), None
        self.agent_share = random.choice((0, 0.3, 0.7))  # of the requests
        self.revokes_tokens = self.agent_share > 0 and random.random() < 0.2
        if self.revokes_tokens:  # only then is it worth looking for revocations every second
            self.world.settings = self.world.settings.model_copy(update={"auth": "on"})
        self.slots = random.choice((3, 4, 28))  # of an instance, the root's included
        self.ec2.add_type("t.tiny", self.slots)
        self.instances, self.volumes, self.agents, self.hidden_letters = [], [], {}, {}
        self.added_at = {}  # by volume
        self.following = defaultdict(asyncio.Lock)  # by pair
        self.with_filesystem = set()  # what is really on the volumes
        self._running, self._crash_chance = [], random.choice((0, 0, 0.02, 0.08))
        self.may_start = asyncio.Event()  # no replica starts while the database is being replaced
        self.may_start.set()
        self._arrange_fleet()
        self._arrange_faults()
        self._enlarge_pool()

    def _more_settings(self):
        return {}

    def _arrange_fleet(self):
        random = self.random
        for _ in range(random.randint(1, 3)):
            self.add_instance(self.some_group())
        for _ in range(random.randint(1, 4)):
            kinds = self.some(multi_attach=0.15, encrypted=0.5, snapshot=0.1)
            created_at = self.now() + 0.001 if random.random() < 0.7 else None
            pool = POOL if random.random() < 0.8 else {}
            self.add_volume(self.some_group(), pool, created_at=created_at, **kinds)

    def _arrange_faults(self):
        random, ec2 = self.random, self.ec2
        ec2.attach_seconds = ec2.detach_seconds = random.choice(((0, 0.1), (0.2, 1.5), (0.5, 3)))
        ec2.lag_reads(random.choice((0, 0.5, 0.95, 0.95)) * SETTLE_TIME)
        ec2.late_seconds, ec2.detached_lingers = (0.5, 20), random.choice((0, 0, 1))
        faults = (*CALL_FAULTS, *ATTACH_FAULTS, "short_page", "empty_page")
        ec2.chances = {each: random.choice((0.02, 0.1)) for each in faults if random.random() < 0.3}
        self.world.slow_hops = random.choice((0, 0, 0.05))
        self.world.read_timeout = random.choice((0.5, 2, 10))
        if random.random() < 0.3:
            instance = random.choice(self.instances)
            self.hidden_letters[instance] = ("aa", "g")
            ec2.hide_letter(instance, *self.hidden_letters[instance])

    def _enlarge_pool(self, tags=POOL, chance=0.15):
        """Now and then the pool has many more volumes, in a zone that has no instance."""
        for _ in range(LARGE_POOL if self.extras.random() < chance else 0):
            self.ec2.add_volume(zone="us-east-1f", tags={GROUP_TAG: GROUPS[0]} | tags)

    def add_instance(self, group, zone=ZONE):
        details = {"tags": {GROUP_TAG: group}, "zone": zone, **self.some(can_hibernate=0.5)}
        instance = self.ec2.add_instance(type="t.tiny", root="/dev/sda1", **details)
        self.instances.append(instance)
        self.agents[instance] = Agent()
        return instance

    def add_volume(self, group, tags, **details):
        self.volumes.append(self.ec2.add_volume(tags={GROUP_TAG: group} | tags, **details))
        self.added_at[self.volumes[-1]] = self.now()
        return self.volumes[-1]

    def note_write(self):
        """The service has just committed a transaction."""

    def unfinished_jobs(self):
        return []

    def begin_part(self, name):
        """Each part draws afresh, so that a change in the service's timing keeps the plot."""
        self.random.seed(f"{self.seed} {name}")

    def some_group(self):
        return GROUPS[self.random.random() < 0.2]

    def some(self, **chances):
        """{name: True} for each name that is lucky."""
        return {name: True for name, chance in chances.items() if self.random.random() < chance}

    def spawn(self, work):
        self._running.append(asyncio.ensure_future(work))
        return self._running[-1]

    async def let_all_finish(self):
        while self._running:
            await self._running.pop(0)

    async def close(self):
        for each in self._running:
            each.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        await self.world.close()

    @contextlib.contextmanager
    def trouble(self, kind):
        self.notes.troubles.append(trouble := Trouble(kind, self.now()))
        try:
            yield
        finally:
            trouble.ended = self.now()

    def any_replica(self):
        living = [each for each in self.world.replicas if each.alive]
        return self.random.choice(living or self.world.replicas)

    async def start_replica(self, after=0):
        while True:
            await asyncio.sleep(after)
            await self.may_start.wait()
            try:
                return await self.world.start()
            except Killed:
                return None  # whoever killed it starts the next
            except Error:
                after = 1

    def kill(self, replica):
        async def restart(after):
            with self.trouble("restart"):
                await self.start_replica(after)

        replica.kill()
        self.spawn(restart(self.random.choice((0.1, 1, 6))))

    def maybe_crash(self, replica):
        if self.calm_from is None and replica.alive and self.random.random() < self._crash_chance:
            self.kill(replica)
