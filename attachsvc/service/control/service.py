"""One replica of the service, without its HTTP."""

import asyncio
from random import Random

import structlog

from attachsvc.common.letters import DeviceNames
from attachsvc.service.clock import Clock
from attachsvc.service.control.dependencies import Dependencies, classes_in
from attachsvc.service.control.engine import worker
from attachsvc.service.control.engine.attachment_work import AttachmentWorkKind
from attachsvc.service.control.engine.claim_work import ClaimWorkKind
from attachsvc.service.control.engine.job_work import JobWorkKind
from attachsvc.service.control.engine.polling import Polling
from attachsvc.service.control.engine.work import WorkKind
from attachsvc.service.control.engine.worker import Worker
from attachsvc.service.control.leadership import Leadership
from attachsvc.service.control.mapping import presence
from attachsvc.service.control.mapping.cache import MappingCache
from attachsvc.service.control.mapping.presence import Presence
from attachsvc.service.control.observe.observer import Observer
from attachsvc.service.control.requests import authentication, gauges, history
from attachsvc.service.control.requests.agent_requests import AgentRequests
from attachsvc.service.control.requests.attachments import Attachments
from attachsvc.service.control.requests.authentication import Authentication, Identify
from attachsvc.service.control.requests.checks import Checks
from attachsvc.service.control.requests.claims import Claims
from attachsvc.service.control.requests.damage import Damage
from attachsvc.service.control.requests.datasets import Datasets
from attachsvc.service.control.requests.docker_names import DockerNames
from attachsvc.service.control.requests.fleet import Fleet
from attachsvc.service.control.requests.formats import Formats
from attachsvc.service.control.requests.history import History
from attachsvc.service.control.requests.jobs.accepting import Jobs
from attachsvc.service.control.requests.jobs.drafts import JobDrafts
from attachsvc.service.control.requests.jobs.handovers import Handovers
from attachsvc.service.control.requests.jobs.restores import Restores
from attachsvc.service.control.requests.jobs.volume_jobs import VolumeJobs
from attachsvc.service.control.requests.mount_health import MountHealth
from attachsvc.service.control.requests.reports import Reports
from attachsvc.service.control.requests.volumes import Volumes
from attachsvc.service.control.sweeps import pruning
from attachsvc.service.control.sweeps.expiry import Expiry
from attachsvc.service.control.sweeps.growth import Growth
from attachsvc.service.control.sweeps.inventory import Inventory
from attachsvc.service.control.sweeps.reconciler import Reconciler
from attachsvc.service.control.sweeps.schedules import Schedules
from attachsvc.service.control.tasks import Tasks
from attachsvc.service.core.attachment.steps import Rules
from attachsvc.service.ec2.gateway import RECHECK_EVERY, Ec2
from attachsvc.service.metrics import Metrics
from attachsvc.service.store.operation import watching
from attachsvc.service.store.store import Store
from attachsvc.service.store.topics import LEASE
from attachsvc.settings import Settings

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
    """Builds one of everything, and runs the leader's duties while it holds the lease."""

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
        observer, rules = Observer(ec2, store, clock, tasks), rules or rules_of(settings)
        classes = classes_in(settings)
        self.deps = deps = Dependencies(
            settings, rules, clock, random, metrics, tasks, store, ec2, observer, classes
        )
        self.leadership = Leadership(deps)
        self.reconciler = Reconciler(deps, self.leadership)
        self.cache = MappingCache(deps, self.reconciler)
        self.attachments = Attachments(deps, self.cache, self.leadership)
        self.inventory = Inventory(deps, self.leadership)
        self.jobs = Jobs(deps, self.inventory.is_swept)
        drafts = JobDrafts(deps)
        self._presence = Presence(deps)
        self.restores = Restores(deps, drafts, self._presence)
        self.volume_jobs = VolumeJobs(deps, self.jobs, drafts, self.restores)
        self.handovers = Handovers(deps, self.jobs, drafts)
        self.agent_requests = AgentRequests(deps)
        self.claims = Claims(deps, self.attachments, self.cache)
        self.damage = Damage(deps)
        self.docker_names = DockerNames(deps, self.cache)
        self.checks = Checks(deps)
        self._growth = Growth(deps)
        self.reports = Reports(deps, self.cache, self._presence, self._growth)
        self.mounts = MountHealth(deps, self._presence)
        self.formats = Formats(deps, self.attachments)
        self._expiry = Expiry(deps)
        self._schedules = Schedules(deps)
        self.pruning = pruning.Pruning(deps)
        self.datasets = Datasets(deps)
        self.volumes = Volumes(deps, self.inventory, self.mounts)
        self.fleet = Fleet(deps, self.leadership, self.mounts)
        self.history = History(deps)
        self.authentication = Authentication(deps, identify)
        polling = Polling()
        kinds: list[WorkKind] = [
            AttachmentWorkKind(deps, polling, self.inventory.is_swept),
            ClaimWorkKind(deps, self.inventory.is_swept),
            JobWorkKind(deps, polling),
        ]
        self._worker = Worker(kinds, deps, self.leadership, polling)
        self._duties: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        tasks = self._tasks
        await self._check_lease()  # which also sets the clock, so it comes before any request
        tasks.spawn(self.deps.store.follow_replicas())
        tasks.spawn(tasks.repeat("recheck", self.deps.ec2.recheck, RECHECK_EVERY))
        tasks.spawn(self.deps.store.recover_from_failures())
        if self.deps.store.shared:
            tasks.spawn(tasks.repeat("lease", self._check_lease, self.leadership.renew_every))
            tasks.spawn(self._take_over_when_given_up())
            tasks.spawn(tasks.repeat("heard", self._presence.share, presence.SHARE_EVERY))
        if self.deps.settings.auth == "on":
            every = authentication.CHECK_REVOCATIONS_EVERY
            tasks.spawn(tasks.repeat("tokens", self.authentication.check_revocations, every))
            every = authentication.STORE_USES_EVERY
            tasks.spawn(tasks.repeat("token_uses", self.authentication.store_uses, every))

    async def update_gauges(self) -> None:
        await gauges.update(self.deps, self.fleet, leading=self.leadership.held)

    def release_callers(self) -> None:
        """The first step of a stop: waiting callers are answered, and no new call is made."""
        self.deps.store.changes.close()
        self.deps.observer.release_callers()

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
        with self.deps.store.changes.watch(LEASE) as watch:
            while True:
                await asyncio.wait([watch.fired])
                watch.reset()
                self._tasks.spawn(self._check_lease())

    def _lead(self) -> None:
        log.info("leading")
        self._worker.start()
        duties = (
            ("worker", self._worker.rescan, worker.RESCAN_EVERY),
            ("sweep", self.reconciler.sweep, self.deps.settings.reconcile_interval),
            ("inventory", self.inventory.sweep, self.deps.settings.reconcile_interval),
            ("expiry", self._expiry.run, self.deps.settings.reconcile_interval),
            ("schedules", self._schedules.run, self._schedules.interval),
            ("growth", self._growth.clear_old_blocks, self.deps.settings.reconcile_interval),
            ("silences", self._presence.note_silences, presence.NOTE_SILENCES_EVERY),
            ("mark", self.leadership.mark_time, watching.MARK_EVERY),
            ("prune", self.history.prune, history.PRUNE_EVERY),
            ("prune_volumes", self.pruning.run, pruning.EVERY),
        )
        self._duties = [self._tasks.spawn(self._tasks.repeat(*duty)) for duty in duties]

    def _step_down(self) -> None:
        log.warning("lease_lost")
        self._worker.stop()
        for task in self._duties:
            task.cancel()
        self._duties = []
