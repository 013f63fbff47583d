"""Takes one attachment to its end: plan, store, then read EC2 or call it.

Most passes are a poll that changes nothing, and are planned on a copy of the scene. Whatever is to
be stored or sent is planned once more, inside the transaction that checks the lease.
"""

import asyncio
from dataclasses import replace
from typing import Any

from attachsvc.control.dependencies import Dependencies
from attachsvc.control.engine.polling import Polling, When
from attachsvc.control.engine.turn import Turn
from attachsvc.control.leadership import Leadership
from attachsvc.core.attachment.planner import PlanResult, advance, next_timeout
from attachsvc.core.attachment.record import AttachmentCall, Pair, Phase, Record
from attachsvc.core.attachment.steps import (
    GUARD_AGE,
    Done,
    Look,
    PlanInput,
    Send,
    StoredState,
    Wait,
)
from attachsvc.core.calls import Action, Outcome, Result
from attachsvc.core.errors import Error
from attachsvc.core.observation import Observation
from attachsvc.store import attachments
from attachsvc.store.changes import PAUSE, Watch, report_topic
from attachsvc.store.transaction import Transaction

_DATABASE_RETRY = 0.5
_OVERSLEPT = Result(Outcome.UNSENT, "the service stalled between recording the call and making it")


class Driver:
    def __init__(
        self, pair: Pair, deps: Dependencies, leadership: Leadership, polling: Polling
    ) -> None:
        self._pair, self._deps = pair, deps
        self._leadership, self._polling, self._turn = leadership, polling, Turn(deps)
        self._scene: StoredState | None = None
        self._seen = Observation()
        self._failed_at = 0.0
        self._call: AttachmentCall | None = None  # recorded, and its result not yet
        self._result: Result | None = None

    @property
    def calling(self) -> bool:
        return self._call is not None

    async def run(self) -> None:
        changes, (instance_id, volume_id) = self._deps.store.changes, self._pair
        with (
            changes.watch(volume_id, report_topic(instance_id), PAUSE, owner=self) as news,
            changes.watch(instance_id, owner=self) as neighbourhood,
        ):
            try:
                while await self._pass(news, neighbourhood):
                    pass
            finally:
                self._turn.give_up()

    async def _pass(self, news: Watch, neighbourhood: Watch) -> bool:
        # Neighbours do not bear on a call that has been made.
        following = self._scene and self._scene.record.phase in (Phase.ATTACHING, Phase.DETACHING)
        if news.reset() | (not following and neighbourhood.reset()):
            self._scene = None
        try:
            plan = await self._plan()
        except Error:  # the database is away, or the lease is lost
            self._scene = None
            self._turn.give_up()
            await asyncio.sleep(_DATABASE_RETRY)
            return True
        if self._call:
            await self._send(self._call)
        elif isinstance(plan.step, Done):
            self._turn.give_up()
            return news.fired.done()
        else:
            await self._observe(plan.stored.record, plan.step, news)
        return True

    async def _plan(self) -> PlanResult:
        deps = self._deps
        if self._result is None:
            if self._scene is None:
                self._scene = await deps.store.read(self._read, urgent=True)
            plan = advance(PlanInput(self._scene, self._seen, deps.clock.now(), deps.rules), None)
            if isinstance(plan.step, Send) and not deps.store.changes.closing:
                self._turn.ask(plan.step.call.action)
            if plan.change is None and not (isinstance(plan.step, Send) and self._turn.granted):
                return plan
        turn = self._turn.granted
        before, plan = await deps.store.write(
            lambda tx: self._commit(tx, turn), author=self, urgent=turn is not None
        )
        sending = isinstance(plan.step, Send) and plan.step.call.action is turn
        self._call = plan.stored.record.call if sending else None
        self._scene, self._result = plan.stored, None
        self._measure(before, plan.stored.record)
        return plan

    def _read(self, tx: Transaction) -> StoredState:
        return attachments.stored_state(tx, self._pair)

    def _commit(self, tx: Transaction, turn: Action | None) -> tuple[Record, PlanResult]:
        self._leadership.check(tx)
        stored = self._read(tx)
        result = self._result if stored.record.call == self._call else None
        plan = advance(PlanInput(stored, self._seen, tx.now, self._deps.rules), turn, result)
        if plan.change:
            attachments.apply(tx, plan.change, stored.instance)
        return stored.record, plan

    async def _send(self, call: AttachmentCall) -> None:
        if self._deps.clock.now() - call.sent_at > GUARD_AGE:
            self._result = _OVERSLEPT
            return
        self._turn.use()
        self._result = await self._deps.ec2.send(self._pair, call)

    async def _observe(self, record: Record, step: Look | Wait | Send, news: Watch) -> None:
        """Return once the step's reads are in, or there is another reason to plan again."""
        if isinstance(step, Wait):
            self._turn.give_up()
        elif isinstance(step, Send) and not self._deps.store.changes.closing:
            self._turn.ask(step.call.action)
            if self._turn.granted:
                return
        volume, instance_ids, when = self._wanted(record, step)
        if self._seen.trouble:
            when = max(when, self._polling.after_failure(self._failed_at))
        observer, now = self._deps.observer, self._deps.clock.now()
        reads: dict[str, asyncio.Future[Any]] = {
            each: observer.instances.want(each, *when) for each in instance_ids
        }
        if volume:
            reads[record.volume_id] = observer.volumes.want(record.volume_id, *when)
        together = asyncio.gather(*reads.values(), return_exceptions=True)
        wakers: list[asyncio.Future[Any]] = [together, news.fired]
        wakers += [self._turn.coming] if isinstance(step, Send) and self._turn.coming else []
        timeout = next_timeout(record, now, self._deps.rules)
        try:
            await asyncio.wait(wakers, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            arrived = {
                id: each for id, each in reads.items() if not (each.cancel() or each.cancelled())
            }
        self._take_in(arrived)

    def _wanted(
        self, record: Record, step: Look | Wait | Send
    ) -> tuple[bool, tuple[str, ...], When]:
        read_at = self._seen.volume.at if self._seen.volume else 0
        if isinstance(step, Look):
            first = self._seen.volume is None or read_at < record.fresh_after
            return step.volume, step.instances, self._polling.first(record) if first else When(0, 0)
        if isinstance(step, Wait):
            return True, step.instances, self._polling.again(record, read_at, step.until)
        guarded = (record.instance_id,) if step.call.action is Action.ATTACH else ()
        return True, guarded, self._polling.before_turn(read_at, self._turn.expected_at)

    def _take_in(self, arrived: dict[str, asyncio.Future[Any]]) -> None:
        seen = replace(self._seen, trouble=None) if arrived else self._seen
        for id, read in arrived.items():
            if isinstance(error := read.exception(), Error):
                seen, self._failed_at = replace(seen, trouble=error.detail), self._deps.clock.now()
            elif id == self._pair.volume_id:
                seen = replace(seen, volume=read.result())
            else:
                seen = replace(seen, instances={**seen.instances, id: read.result()})
        self._seen = seen

    def _measure(self, before: Record, after: Record) -> None:
        now, metrics = self._deps.clock.now(), self._deps.metrics
        durations = (
            (before.attach, metrics.attach_duration),
            (before.detach, metrics.detach_duration),
        )
        for request, duration in durations:
            if request and (answer := after.answer_to(request.number)) and not answer.problem:
                duration.observe(now - request.at)
        finished = after.phase is not before.phase and after.phase in (Phase.ATTACHED, Phase.APART)
        if finished and before.landed and before.call and self._seen.volume:
            self._polling.learn(before.call.action, self._seen.volume.at - before.call.sent_at)
