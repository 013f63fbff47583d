"""One replica of the service, without its HTTP."""

import asyncio
from random import Random

import structlog

from attachsvc.clock import Clock
from attachsvc.control import authentication, history, leadership, worker
from attachsvc.control.attachments import Attachments
from attachsvc.control.authentication import Authentication, Identify
from attachsvc.control.cache import MappingCache
from attachsvc.control.claims import Claims
from attachsvc.control.fleet import Fleet
from attachsvc.control.history import History
from attachsvc.control.leadership import Leadership
from attachsvc.control.mounts import Mounts
from attachsvc.control.observer import Observer
from attachsvc.control.parts import Parts
from attachsvc.control.reconciler import Reconciler
from attachsvc.control.tasks import Tasks
from attachsvc.control.volumes import Volumes
from attachsvc.control.worker import Worker
from attachsvc.core.letters import DeviceNames
from attachsvc.core.steps import Rules
from attachsvc.ec2.gateway import Ec2
from attachsvc.metrics import Metrics
from attachsvc.settings import Settings
from attachsvc.store.changes import LEASE
from attachsvc.store.store import Store

log = structlog.get_logger()


def rules_of(settings: Settings) -> Rules:
    return Rules(
        settle_time=settings.settle_time,
        attach_timeout=settings.attach_timeout,
        detach_timeout=settings.detach_timeout,
        queue_timeout=settings.queue_timeout,
        stuck_letters=settings.stuck_letters,
        names=DeviceNames(settings.device_names),
    )


class Service:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        ec2: Ec2,
        identify: Identify,
        *,
        clock: Clock,
        metrics: Metrics,
        random: Random,
        rules: Rules | None = None,
    ) -> None:
        self._tasks = tasks = Tasks(clock)
        observer, rules = Observer(ec2, clock, tasks), rules or rules_of(settings)
        self.parts = parts = Parts(
            settings, rules, clock, random, metrics, tasks, store, ec2, observer
        )
        self.leadership = Leadership(parts)
        self.reconciler = Reconciler(parts, self.leadership)
        self.cache = MappingCache(parts, self.reconciler)
        self.attachments = Attachments(parts, self.cache)
        self.claims = Claims(parts, self.attachments)
        self.mounts = Mounts(parts, self.cache, self.attachments)
        self.volumes = Volumes(parts)
        self.fleet = Fleet(parts, self.leadership)
        self.history = History(parts)
        self.authentication = Authentication(parts, identify)
        self._worker = Worker(parts, self.leadership)
        self._duties: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        tasks = self._tasks
        await self._check_lease()  # which also sets the clock, so it comes before any request
        tasks.spawn(self.parts.store.follow_replicas())
        if self.parts.store.shared:
            tasks.spawn(tasks.repeat("lease", self._check_lease, leadership.RENEW_EVERY))
            tasks.spawn(self._take_over_when_given_up())
        if self.parts.settings.auth == "on":
            every = authentication.CHECK_REVOCATIONS_EVERY
            tasks.spawn(tasks.repeat("tokens", self.authentication.check_revocations, every))

    def release_callers(self) -> None:
        """The first step of a stop: waiting callers are answered, and no new call is made."""
        self.parts.store.changes.close()
        self.parts.observer.release_callers()

    async def stop(self) -> None:
        self.release_callers()
        await self._worker.drain()
        self._worker.stop()
        await self._tasks.close()
        await self.leadership.resign()

    async def _check_lease(self) -> None:
        try:
            await self.leadership.renew()
        finally:
            if self.leadership.held and not self._duties:
                self._lead()
            elif self._duties and not self.leadership.held:
                self._step_down()

    async def _take_over_when_given_up(self) -> None:
        with self.parts.store.changes.watch(LEASE) as watch:
            while True:
                await asyncio.wait([watch.fired])
                watch.reset()
                self._tasks.spawn(self._check_lease())

    def _lead(self) -> None:
        log.info("leading")
        self._worker.start()
        duties = (
            ("worker", self._worker.rescan, worker.RESCAN_EVERY),
            ("sweep", self.reconciler.sweep, self.parts.settings.reconcile_interval),
            ("prune", self.history.prune, history.PRUNE_EVERY),
        )
        self._duties = [self._tasks.spawn(self._tasks.repeat(*duty)) for duty in duties]

    def _step_down(self) -> None:
        log.warning("lease_lost")
        self._worker.stop()
        for task in self._duties:
            task.cancel()
        self._duties = []
