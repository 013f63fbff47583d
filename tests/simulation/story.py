"""One seed's story: a small fleet, its callers and agents, and all that goes wrong around them."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from random import Random

from attachsvc.core.errors import Error
from tests.support.ec2sim.faults import ATTACH_FAULTS, CALL_FAULTS, MUTATIONS
from tests.support.ec2sim.things import letter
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
}
POOL = {"pool": "cache"}
STEPS = 30


@dataclass
class Request:
    kind: str  # attach, claim or detach
    instance: str
    volume: str | None
    options: dict
    began: float
    ended: float | None = None
    reply: object = None  # an attachment or an Error; None if the replica died
    entry: object = None  # what the same replica's mapping said right after a finished reply
    entry_at: float | None = None


@dataclass
class Mount:
    instance: str
    volume: str
    serial: int
    began: float
    ended: float = float("inf")


@dataclass
class Meddling:
    action: str
    pair: tuple
    device: str
    at: float


@dataclass
class Agent:
    reporting: asyncio.Lock = field(default_factory=asyncio.Lock)
    mounts: list = field(default_factory=list)


class Story:
    def __init__(self, database, seed):
        self.random = random = Random(seed)
        self.replica_count = 2 if random.random() < 0.25 else 1
        tight = {"mutation_burst": 2, "mutation_rate": 0.5} if random.random() < 0.15 else {}
        self.world = World(database, seed=seed, shared=self.replica_count > 1, **SETTINGS, **tight)
        self.ec2 = ec2 = self.world.ec2
        self.requests, self.mounts, self.by_hand, self.meddling = [], [], [], []
        self._running, self._chaos = [], True
        self._crash_chance = random.choice((0, 0, 0.02, 0.08))
        kind = ec2.add_type("t.tiny", random.choice((3, 4, 28)))
        count = random.randint(1, 3)
        self.instances = [ec2.add_instance(type=kind, root="/dev/sda1") for _ in range(count)]
        self.volumes = [
            ec2.add_volume(tags=POOL, multi_attach=random.random() < 0.15)
            for _ in range(random.randint(1, 4))
        ]
        self._agents = {each: Agent() for each in self.instances}
        self._arrange_faults()

    def _arrange_faults(self):
        random, ec2 = self.random, self.ec2
        ec2.attach_seconds = ec2.detach_seconds = random.choice(((0, 0.1), (0.2, 1.5), (0.5, 3)))
        ec2.lag_reads(random.choice((0, 0.5, 0.95, 0.95)) * SETTLE_TIME)
        ec2.late_seconds, ec2.detached_lingers = (0.5, 20), random.choice((0, 0, 1))
        faults = (*CALL_FAULTS, *ATTACH_FAULTS, "short_page", "empty_page")
        ec2.chances = {each: random.choice((0.02, 0.1)) for each in faults if random.random() < 0.3}
        self.world.slow_hops = random.choice((0, 0, 0.05))
        self.world.read_timeout = random.choice((0.5, 2, 10))
        self.world.on_write = self._maybe_crash
        if random.random() < 0.3:
            ec2.hide_letter(random.choice(self.instances), "aa", "g")

    async def tell(self):
        for _ in range(self.replica_count):
            await self._start_replica(after=0)
        steps = {
            self._attach: 30,
            self._detach: 25,
            self._claim: 5,
            self._report: self.random.choice((0, 10, 30)),
            self._spoil_next_call: self.random.choice((0, 10, 20)),
            self._power: self.random.choice((0, 8)),
            self._meddle: self.random.choice((0, 0, 8)),
            self._break_ec2: self.random.choice((0, 6)),
            self._break_service: self.random.choice((0, 6)),
        }
        pace = self.random.choice((0.2, 1, 2))
        for step in self.random.choices(list(steps), list(steps.values()), k=STEPS):
            self._spawn(step(self.random.choice(self.instances), self.random.choice(self.volumes)))
            await asyncio.sleep(self.random.expovariate(1 / pace))
        self._chaos = False
        await self._let_all_finish()
        self.ec2.calm()
        await self.world.ask(lambda it: it.fleet.resume("simulation"))

    async def _let_all_finish(self):
        while self._running:
            await self._running.pop(0)

    def _spawn(self, work):
        self._running.append(asyncio.ensure_future(work))

    async def _start_replica(self, after):
        while True:
            await asyncio.sleep(after)
            try:
                return await self.world.start()
            except Killed:
                return None  # whoever killed it starts the next
            except Error:
                after = 1

    def _maybe_crash(self, replica, _moment):
        if self._chaos and replica.alive and self.random.random() < self._crash_chance:
            self._kill(replica)

    def _kill(self, replica):
        replica.kill()
        self._spawn(self._start_replica(after=self.random.choice((0.1, 1, 6))))

    def _any_replica(self):
        living = [each for each in self.world.replicas if each.alive]
        return self.random.choice(living or self.world.replicas)

    def _some(self, **chances):
        return {name: True for name, chance in chances.items() if self.random.random() < chance}

    async def _attach(self, instance, volume):
        options = self._some(takeover=0.25, shared=0.3, restore=0.5)
        if self.random.random() < 0.25:
            options["device"] = self.random.choice(("f", "/dev/sdf", "xvdf", "/dev/sdg"))
        await self._request("attach", instance, volume, options, (volume, instance))

    async def _detach(self, instance, volume):
        if self.random.random() < 0.7 and (holders := self.ec2.holders(volume)):
            instance = holders[0]
        if self.random.random() < 0.03:
            volume = self.ec2.root_volume(instance) or volume
        options = self._some(force=0.05, override=0.05)
        await self._request("detach", instance, volume, options, (volume, instance))

    async def _claim(self, instance, _):
        options = self._some(takeover=0.4)
        await self._request("claim", instance, None, options, ("cache", instance, POOL))

    async def _request(self, kind, instance, volume, options, arguments):
        world, on = self.world, self._any_replica()
        self.requests.append(request := Request(kind, instance, volume, options, world.now()))
        wait = self.random.choice((0, 1, 15, 15, 15))
        try:
            request.reply = await getattr(world, kind)(*arguments, wait=wait, on=on, **options)
        except Error as error:
            request.reply = error
        except Killed:
            pass
        request.ended = world.now()
        if getattr(request.reply, "finished", False):
            request.volume = request.reply.volume_id
            with contextlib.suppress(Error, Killed):
                mapping = await world.mapping(instance, on=on)
                same = (each for each in mapping.devices if each.volume_id == request.volume)
                request.entry = next(same, None)
                request.entry_at = None if mapping.stale else world.now()

    async def _report(self, instance, _):
        """An agent unmounts before it reports, and mounts only what the reply allows."""
        agent, ec2 = self._agents[instance], self.ec2
        async with agent.reporting:
            wanted = [each for each in self.volumes if self.random.random() < 0.75]
            self._unmount(instance, but=wanted)
            with contextlib.suppress(Error, Killed):
                reply = await self.world.report(instance, *wanted, on=self._any_replica())
                for volume in reply.mountable if ec2.instance_state(instance) == "running" else ():
                    if (disk := ec2.attachment(volume, instance)) and disk.state == "attached":
                        agent.mounts.append(Mount(instance, volume, disk.serial, self.world.now()))
                        self.mounts.append(agent.mounts[-1])

    def _unmount(self, instance, but=()):
        agent = self._agents[instance]
        for each in [each for each in agent.mounts if each.volume not in but]:
            each.ended = self.world.now()
            agent.mounts.remove(each)

    async def _power(self, instance, _):
        ec2, state, seconds = (
            self.ec2,
            self.ec2.instance_state(instance),
            self.random.choice((0, 2)),
        )
        if state == "stopped":
            ec2.start(instance, seconds=seconds)
        elif state == "running" and self.random.random() < 0.15:
            self._unmount(instance)
            ec2.terminate(instance, seconds=seconds)
            self.by_hand += [(self.world.now() + seconds, each, instance) for each in self.volumes]
        elif state == "running":
            if not (hibernate := self.random.random() < 0.25):
                self._unmount(instance)
            ec2.stop(instance, seconds=seconds, hibernate=hibernate)

    async def _meddle(self, instance, volume):
        ec2, seconds = self.ec2, self.random.choice((0, 1))
        found = ec2.instance(instance)
        free = [n for n in ("/dev/sdf", "/dev/sdk") if letter(n) not in _letters(found)]
        held = next(iter(ec2.holders(volume)), None)
        if held and (attachment := ec2.attachment(volume, held)).state == "attached":
            action, instance, device = "DetachVolume", held, attachment.device
            ec2.detach_by_hand(volume, instance, seconds=seconds)
        elif not held and free and found.state in ("running", "stopped"):
            action, device = "AttachVolume", free[0]
            ec2.attach_by_hand(volume, instance, device, seconds=seconds)
        else:
            return
        self.by_hand.append((self.world.now(), volume, instance))
        self.meddling.append(Meddling(action, (volume, instance), device, self.world.now()))

    async def _spoil_next_call(self, *_):
        action = self.random.choice(MUTATIONS)
        if self.random.random() < 0.6:
            self.ec2.land_late(action, self.random.uniform(*self.ec2.late_seconds))
        else:
            getattr(self.ec2, self.random.choice(("fail_before", "fail_after")))(action)

    async def _break_ec2(self, instance, volume):
        ec2, seconds = self.ec2, self.random.choice((1, 4, 12))
        match self.random.choice(("outage", "dead letter", "busy", "key")):
            case "outage":
                ec2.outage = self.random.choice((True, "silent", "503"))
                await asyncio.sleep(seconds)
                ec2.outage = False
            case "dead letter":
                ec2.kill_letter(instance, *self.random.sample(("aa", "ab", "ac", "ad", "f"), 3))
            case "busy" if ec2.attachment(volume, instance):
                ec2.hold(volume, instance)
                await asyncio.sleep(seconds)
                ec2.release(volume, instance)
            case "key":
                ec2.revoked_keys.add(volume)
                await asyncio.sleep(seconds)
                ec2.revoked_keys.discard(volume)

    async def _break_service(self, *_):
        world, replica, seconds = self.world, self._any_replica(), self.random.choice((1, 4, 9))
        match self.random.choice(("kill", "stop", "freeze", "database", "pause")):
            case "kill" if replica.alive:
                self._kill(replica)
            case "stop" if replica.alive and not replica.store.changes.closing:
                with contextlib.suppress(Killed):
                    await replica.serve(replica.service.stop())
                    self._kill(replica)
            case "freeze":
                replica.store.freeze(seconds)
                await asyncio.sleep(seconds)
            case "database":
                world.set_database_away(True)
                await asyncio.sleep(seconds)
                world.set_database_away(False)
            case "pause":
                with contextlib.suppress(Error, Killed):
                    await world.ask(lambda it: it.fleet.pause("simulation", None), replica)
                    await asyncio.sleep(seconds)
                    await world.ask(lambda it: it.fleet.resume("simulation"), replica)


def _letters(instance):
    return {letter(each.device) for each in instance.attachments}
