"""The agent's loop: survey, plan, start what is due, and say what changed."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import structlog

from attachsvc.agent import steps
from attachsvc.agent.cleanup import Leftover, find_leftovers
from attachsvc.agent.commands import cause_of
from attachsvc.agent.drain import is_drained
from attachsvc.agent.folders import Folders
from attachsvc.agent.host_steps import HostSteps
from attachsvc.agent.lanes import Lanes
from attachsvc.agent.ledger import FOUND, Ledger
from attachsvc.agent.lock import take_lock
from attachsvc.agent.mount_table import read_mount_table
from attachsvc.agent.plan import Plan, plan
from attachsvc.agent.service_steps import ServiceSteps
from attachsvc.agent.status import Status, save_status
from attachsvc.agent.survey import survey
from attachsvc.agent.verdicts import REPORT_KEY, Line, State
from attachsvc.agent.workloads import read_wishes
from attachsvc.agent.world import World
from attachsvc.client import Client
from attachsvc.core.errors import SetupError

_TICK = 0.5
_IDLE_INTERVAL = 2  # between passes when nothing is going on
_LEFTOVER_INTERVAL = 60
_PATIENCE = 3  # for the service's first answers, before mounting on the strength of the records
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
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._folders, self._xen, self._clock = folders, xen, clock
        self._lock = take_lock(folders)
        try:
            self._ledger = _recovered_ledger(folders, instance)
        except BaseException:
            os.close(self._lock)
            raise
        self._performers = _performers(
            HostSteps(folders, self._ledger, client, clock),
            ServiceSteps(folders, instance, self._ledger, client, clock),
        )
        self._lanes = Lanes(lambda step: self._performers[type(step)](step), clock)
        self._wishes = self._newest_wishes = read_wishes(folders)
        self._started = self._wishes_read = self._passed = clock()
        self._out_of_patience = False
        self._leftovers: tuple[Leftover, ...] = ()
        self._leftovers_due = self._started
        self._plan: Plan | None = None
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
        """Whatever remains to be done has been tried, and no mount hopes for a retry."""
        if self._plan is None:
            return False
        keys = {step.key for step in self._plan.steps} | self._lanes.running.keys()
        hopeful = any(line.state in (State.WAITING, State.RELEASING) for line in self._plan.lines)
        return not hopeful and keys <= self._lanes.failures.keys()

    def tick(self, wait: float) -> None:
        """Wait this long for a step to end, then make a pass if there can be a use for one."""
        ended = self._lanes.collect(wait if self._plan else 0)
        changed = self._refresh_wishes() or is_drained(self._folders) != self.status.drained
        if changed:
            self._lanes.forgive()
        idle = self._plan and not self._plan.steps and self.status.as_asked
        if ended or changed or not idle or self._clock() - self._passed >= _IDLE_INTERVAL:
            self._lanes.start(self._pass().steps)

    def _refresh_wishes(self) -> bool:
        """A change counts once two reads agree: an editor's save can remove a file for a moment."""
        if self._clock() - self._wishes_read < _TICK * 0.9:
            return False
        self._wishes_read = self._clock()
        before, self._newest_wishes = self._newest_wishes, read_wishes(self._folders)
        if before != self._newest_wishes or before == self._wishes:
            return False
        self._wishes = before
        return True

    def _pass(self) -> Plan:
        self._passed = self._clock()
        try:
            world = self._survey()
            self._plan = plan(world)
            self._look_for_leftovers(world)
        except OSError as error:
            reason = f"nothing is changed while this cannot be read: {cause_of(error)}"
            self._plan = Plan((), (Line(None, None, None, State.FAILED, reason),))
        failure = self._lanes.failures.get(REPORT_KEY)
        problem = failure.cause if failure else None
        drained = is_drained(self._folders)
        self._publish(Status(self._plan.lines, self._leftovers, drained, problem))
        return self._plan

    def _survey(self) -> World:
        world = survey(self._folders, self._ledger, self._wishes, xen=self._xen)
        failures, now = self._lanes.failures, self._clock()
        self._out_of_patience |= REPORT_KEY in failures or now - self._started >= _PATIENCE
        return replace(world, failures=failures, out_of_patience=self._out_of_patience, now=now)

    def _look_for_leftovers(self, world: World) -> None:
        if self._clock() >= self._leftovers_due:
            self._leftovers_due = self._clock() + _LEFTOVER_INTERVAL
            found = find_leftovers(self._folders, world.table, world.known.volumes)
            self._leftovers = tuple(each for each in found if each.reason)

    def _publish(self, status: Status) -> None:
        _log_changes(self.status, status)
        self.status = status
        if status != self._saved:
            with contextlib.suppress(OSError):  # the log has it, and the next pass tries again
                save_status(self._folders, status)
                self._saved = status


def _recovered_ledger(folders: Folders, instance: str) -> Ledger:
    """An empty directory without a record is all that is left of a volume that we once had."""
    try:
        ledger = Ledger(folders, instance)
        for leftover in find_leftovers(folders, read_mount_table(), ledger.now.volumes):
            if leftover.reason is None:
                ledger.recover(os.path.basename(leftover.path), FOUND)
    except OSError as error:
        raise SetupError(f"cannot use the state folder: {cause_of(error)}") from None
    return ledger


def _performers(host: HostSteps, service: ServiceSteps) -> dict[type, Callable[[Any], None]]:
    return {
        steps.Remember: host.remember,
        steps.Seal: host.seal,
        steps.Attach: service.attach,
        steps.Report: service.report,
        steps.Probe: host.probe,
        steps.Format: host.format,
        steps.Stage: host.stage,
        steps.Bind: host.bind,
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
        say = log.warning if line.state in (State.FAILED, State.KEPT) else log.info
        subject = {"workload": line.workload, "path": line.path, "volume_id": line.volume_id}
        say(line.state.value, **subject, reason=line.reason)
    remaining = {None, *(line.volume_id for line in after.mounts)}
    for volume in {line.volume_id for line in before.mounts} - remaining:
        log.info("released", volume_id=volume)
    for leftover in (each for each in after.leftovers if each not in before.leftovers):
        log.warning("left alone", path=leftover.path, reason=leftover.reason)
    if after.service_problem and after.service_problem != before.service_problem:
        log.warning("cannot report to the service", reason=after.service_problem)
    elif before.service_problem and not after.service_problem:
        log.info("reporting to the service again")
