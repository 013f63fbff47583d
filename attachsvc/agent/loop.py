"""The agent's loop: survey, plan, start what is due, and say what changed."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import structlog

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.commands import cause_of
from attachsvc.agent.host.mount_table import read_mount_table
from attachsvc.agent.model.disks import EBS_MODEL
from attachsvc.agent.model.records import FOUND_WITHOUT_RECORD
from attachsvc.agent.perform.host_steps import HostSteps
from attachsvc.agent.perform.leftovers import Leftover, find_leftovers
from attachsvc.agent.perform.runner import StepRunner
from attachsvc.agent.perform.service_steps import ServiceSteps
from attachsvc.agent.perform.survey import survey
from attachsvc.agent.plan import steps
from attachsvc.agent.plan.facts import HostFacts
from attachsvc.agent.plan.planner import AgentPlan, plan
from attachsvc.agent.plan.progress import REPORT_KEY, MountState, StatusLine
from attachsvc.agent.sources.combine import Source, combine
from attachsvc.agent.sources.workload_folder import WorkloadFolder
from attachsvc.agent.state.drain import is_drained, keep_spare_marker
from attachsvc.agent.state.ledger import Ledger
from attachsvc.agent.state.lock import take_lock
from attachsvc.agent.status import Status, save_status, why_state_is_full
from attachsvc.client import Client
from attachsvc.core.errors import SetupError

_TICK = 0.5
_IDLE_INTERVAL = 2  # between passes when nothing is going on
_LEFTOVER_INTERVAL = 60
_STARTUP_WAIT = 3  # for the service's first answers, before mounting from the records alone
log = structlog.get_logger()


class Agent:
    """It holds the state folder until it is closed. Closing it unmounts nothing."""

    def __init__(
        self,
        folders: Folders,
        instance: str,
        client: Client,
        *,
        xen: bool = False,
        nvme_model: str = EBS_MODEL,
        other_sources: Iterable[Source] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._folders, self._xen, self._clock = folders, xen, clock
        self._nvme_model = nvme_model
        self._sources: tuple[Source, ...] = (WorkloadFolder(folders.workloads), *other_sources)
        self._lock = take_lock(folders)
        try:
            self._ledger = _recovered_ledger(folders, instance)
        except BaseException:
            os.close(self._lock)
            raise
        keep_spare_marker(folders)
        self._performers = _performers(
            HostSteps(folders, self._ledger, client, clock),
            ServiceSteps(folders, instance, self._ledger, client, clock),
        )
        self._runner = StepRunner(lambda step: self._performers[type(step)](step), clock)
        self._wanted = combine(self._sources, str(folders.state))
        self._started = self._sources_read = self._passed = clock()
        self._startup_wait_over = False
        self._leftovers: tuple[Leftover, ...] = ()
        self._leftovers_due = self._started
        self._plan: AgentPlan | None = None
        self._saved: Status | None = None
        self.status = Status()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._ledger.close()
        os.close(self._lock)

    def run(self, stopped: Callable[[], bool]) -> None:
        while not stopped():
            self.tick(_TICK)

    def converge(self, timeout: float, stopped: Callable[[], bool] = lambda: False) -> Status:
        """Run until all is as asked, or waiting cannot help, or the time is up."""
        deadline = self._clock() + timeout
        self.tick(0)
        while not (self.is_at_rest or stopped()) and (left := deadline - self._clock()) > 0:
            self.tick(min(left, 0.1))
        self._leftovers_due = self._clock()
        self._pass()
        return self.status

    @property
    def is_at_rest(self) -> bool:
        """Whatever remains to be done has been tried, and no mount is waiting for a retry."""
        if self._plan is None:
            return False
        keys = {step.key for step in self._plan.steps} | self._runner.running.keys()
        retrying = any(
            line.state in (MountState.WAITING, MountState.RELEASING) for line in self._plan.lines
        )
        return not retrying and keys <= self._runner.failures.keys()

    def tick(self, wait: float) -> None:
        """Wait this long for a step to end, then make a pass if there can be a use for one."""
        ended = self._runner.collect(wait if self._plan else 0)
        changed = self._refresh_wanted() or is_drained(self._folders) != self.status.drained
        if changed:
            self._runner.reset_backoff()
        idle = self._plan and not self._plan.steps and self.status.as_asked
        if ended or changed or not idle or self._clock() - self._passed >= _IDLE_INTERVAL:
            self._runner.start(self._pass().steps)

    def _refresh_wanted(self) -> bool:
        """Ask the sources, at most once a tick. True if what they want has changed."""
        if self._clock() - self._sources_read < _TICK * 0.9:
            return False
        self._sources_read = self._clock()
        before, self._wanted = self._wanted, combine(self._sources, str(self._folders.state))
        return before != self._wanted

    def _pass(self) -> AgentPlan:
        self._passed = self._clock()
        try:
            host = self._survey()
            self._plan = plan(host)
            self._look_for_leftovers(host)
        except OSError as error:
            reason = f"nothing is changed while this cannot be read: {cause_of(error)}"
            self._plan = AgentPlan((), (StatusLine(None, None, None, MountState.FAILED, reason),))
        failure = self._runner.failures.get(REPORT_KEY)
        problem = failure.cause if failure else None
        drained = is_drained(self._folders)
        full = why_state_is_full(self._folders)
        self._publish(
            Status(self._plan.lines, self._leftovers, drained, problem, state_problem=full)
        )
        return self._plan

    def _survey(self) -> HostFacts:
        host = survey(
            self._folders, self._ledger, self._wanted, xen=self._xen, nvme_model=self._nvme_model
        )
        failures, now = self._runner.failures, self._clock()
        self._startup_wait_over |= REPORT_KEY in failures or now - self._started >= _STARTUP_WAIT
        return replace(host, failures=failures, startup_wait_over=self._startup_wait_over, now=now)

    def _look_for_leftovers(self, host: HostFacts) -> None:
        if self._clock() >= self._leftovers_due:
            self._leftovers_due = self._clock() + _LEFTOVER_INTERVAL
            found = find_leftovers(self._folders, host.table, host.ledger.volumes)
            self._leftovers = tuple(each for each in found if each.reason)

    def _publish(self, status: Status) -> None:
        with contextlib.suppress(OSError):  # the log may be a file on a full disk
            _log_changes(self.status, status)
        self.status = status
        if status != self._saved:
            with contextlib.suppress(OSError):  # the log has it, and the next pass tries again
                save_status(self._folders, status)
                self._saved = status


def _recovered_ledger(folders: Folders, instance: str) -> Ledger:
    """An empty staging directory without a record means that a volume's record was lost."""
    try:
        ledger = Ledger(folders, instance)
        for leftover in find_leftovers(folders, read_mount_table(), ledger.now.volumes):
            if leftover.reason is None:
                ledger.recover(os.path.basename(leftover.path), FOUND_WITHOUT_RECORD)
    except OSError as error:
        raise SetupError(f"cannot use the state folder: {cause_of(error)}") from None
    return ledger


def _performers(host: HostSteps, service: ServiceSteps) -> dict[type, Callable[[Any], None]]:
    return {
        steps.RecordPaths: host.record_paths,
        steps.Seal: host.seal,
        steps.Attach: service.attach,
        steps.Report: service.report,
        steps.Probe: host.probe,
        steps.Format: host.format,
        steps.Stage: host.stage,
        steps.Bind: host.bind,
        steps.SetPermissions: host.set_permissions,
        steps.SetFlags: host.set_flags,
        steps.Grow: host.grow,
        steps.Unmount: host.unmount,
        steps.ForgetPath: host.forget_path,
        steps.Unseal: host.unseal,
        steps.ProveFree: host.prove_free,
        steps.Detach: service.detach,
        steps.EndClaim: service.end_claim,
    }


def _log_changes(before: Status, after: Status) -> None:
    for line in (each for each in after.mounts if each not in before.mounts):
        say = log.warning if line.state in (MountState.FAILED, MountState.KEPT) else log.info
        subject = {"workload": line.workload, "path": line.path, "volume_id": line.volume_id}
        say(line.state.value, **subject, reason=line.reason)
    remaining = {None, *(line.volume_id for line in after.mounts)}
    for volume in {line.volume_id for line in before.mounts} - remaining:
        log.info("released", volume_id=volume)
    for leftover in (each for each in after.leftovers if each not in before.leftovers):
        log.warning("left alone", path=leftover.path, reason=leftover.reason)
    if after.state_problem and not before.state_problem:
        log.warning(after.state_problem)
    if after.service_problem and after.service_problem != before.service_problem:
        log.warning("cannot report to the service", reason=after.service_problem)
    elif before.service_problem and not after.service_problem:
        log.info("reporting to the service again")
