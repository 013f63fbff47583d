"""Attachments as a kind of work for the engine."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto

from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.engine.polling import AcceptedCall, Polling
from attachsvc.service.control.engine.work import Progress
from attachsvc.service.control.observe.directory import group_of
from attachsvc.service.core import reads
from attachsvc.service.core.attachment.planner import advance, next_timeout
from attachsvc.service.core.attachment.record import Pair, Phase
from attachsvc.service.core.attachment.steps import Change, PlanInput, StoredState, change
from attachsvc.service.core.calls import Action, Outcome
from attachsvc.service.core.dataset.unswept import rule_out_later_copy
from attachsvc.service.core.reads import Observation
from attachsvc.service.core.steps import Decision, EndedCall, Look, Wait
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.sql.session import Need
from attachsvc.service.store.topics import (
    PAUSE,
    Subject,
    Topic,
    attachment_topic,
    instance_topic,
    report_topic,
    volume_topic,
)
from attachsvc.service.store.transaction import Transaction


class AttachmentWorkKind:
    subject = Subject.ATTACHMENT

    def __init__(self, deps: Dependencies, polling: Polling, is_swept: Callable[[], bool]) -> None:
        self._deps, self._polling, self._is_swept = deps, polling, is_swept

    def unfinished(self, tx: Transaction) -> list[Topic]:
        return [attachment_topic(pair) for pair in attachments.active(tx)]

    def work_on(self, topic: Topic) -> "AttachmentWork":
        return AttachmentWork(Pair(*topic.ids), self._deps, self._polling, self._is_swept)


class AttachmentWork:
    def __init__(
        self,
        pair: Pair,
        deps: Dependencies,
        polling: Polling,
        is_swept: Callable[[], bool],
    ) -> None:
        self._pair, self._deps, self._polling = pair, deps, polling
        self._is_swept = is_swept
        self.ids = tuple(pair)
        self.topics = (volume_topic(pair.volume_id), report_topic(pair.instance_id), PAUSE)
        self.nearby_topics = (instance_topic(pair.instance_id),)

    def more_topics(self, stored: StoredState) -> tuple[Topic, ...]:
        return ()

    def loads_what_was_read(self, stored: StoredState) -> bool:
        return False

    def nearby_matters(self, stored: StoredState) -> bool:
        """The instance's other volumes do not bear on a call that has been made."""
        return stored.record.phase not in (Phase.ATTACHING, Phase.DETACHING)

    def first_reads(self) -> Observation:
        return self._deps.observer.handed_on.pop(self._pair, Observation())

    def needs(self, last: StoredState | None, seen: Observation) -> list[Need]:
        return attachments.needs(self._pair)

    def is_about_to_change(self, last: StoredState, seen: Observation) -> bool:
        return False

    def load(self, tx: Transaction, seen: Observation) -> StoredState:
        return attachments.stored_state(tx, self._pair)

    def plan(
        self,
        stored: StoredState,
        seen: Observation,
        now: float,
        turn: Action | None,
        ended: EndedCall | None,
    ) -> Decision[StoredState, Change]:
        given = PlanInput(stored, seen, now, self._deps.rules, self._lineage_check(stored, seen))
        return advance(given, turn, ended)

    def _lineage_check(self, stored: StoredState, seen: Observation) -> Look | Wait | None:
        """Rule out a later copy of the volume, unless an admin's `restore` asks for an old one.

        A claim's attach needs this too, as the database may have been put back unnoticed.
        """
        record, request = stored.record, stored.record.attach
        if request is None or request.restore or self._is_swept():
            return None
        return rule_out_later_copy(record.volume_id, seen, stored.watched_from)

    def save(self, tx: Transaction, before: StoredState, change: Change) -> None:
        attachments.apply(tx, change, before.instance)

    def save_wait(self, tx: Transaction, reason: str) -> None:
        record = attachments.get(tx, self._pair)
        if record.unfinished and record.waiting_for != reason:
            attachments.apply(tx, change(replace(record, waiting_for=reason)))

    def group(self, stored: StoredState, seen: Observation) -> str:
        read = seen.instance(self._pair.instance_id)
        return group_of(read.value if read else stored.instance.observed)

    def progress(self, stored: StoredState, now: float) -> Progress:
        record, call, accepted = stored.record, stored.record.call, None
        if call and call.result and call.result.outcome is Outcome.ACCEPTED:
            accepted = AcceptedCall(call.action, call.sent_at, call.ended_at)
        timeout = next_timeout(record, now, self._deps.rules)
        hint = _hint(stored)
        return Progress(
            reads.volumes(record.volume_id),
            record.fresh_after,
            accepted,
            timeout,
            awaits_hint=hint is _Hint.AWAITED,
            hinted_at=stored.instance.report.disks_changed_at if hint is _Hint.GIVEN else 0,
        )

    def measure(self, before: StoredState, after: StoredState, seen: Observation) -> None:
        old, new = before.record, after.record
        now, metrics = self._deps.clock.now(), self._deps.metrics
        durations = ((old.attach, metrics.attach_duration), (old.detach, metrics.detach_duration))
        for request, duration in durations:
            if request and (answer := new.answer_to(request.number)) and not answer.problem:
                duration.observe(now - request.at)
        finished = new.phase is not old.phase and new.phase in (Phase.ATTACHED, Phase.APART)
        timely = _hint(before) is not _Hint.AWAITED  # or else a slow poll found it
        if finished and timely and old.landed and old.call and (read := seen.volume(old.volume_id)):
            self._polling.learn(old.call.action, read.at - old.call.sent_at)


class _Hint(Enum):
    AWAITED = auto()
    GIVEN = auto()


def _hint(stored: StoredState) -> _Hint | None:
    """Whether the agent has seen the disk come or go. This times reads, and proves nothing."""
    record, report, observed = stored.record, stored.instance.report, stored.instance.observed
    if report.disks is None or report.silent or not (observed and observed.state == "running"):
        return None
    if record.phase not in (Phase.ATTACHING, Phase.DETACHING):
        return None
    if (record.volume_id in report.disks) != (record.phase is Phase.ATTACHING):
        # A detach that is asked for meanwhile waits on EC2 alone.
        return None if record.phase is Phase.ATTACHING and record.detach else _Hint.AWAITED
    return _Hint.GIVEN if record.call and report.disks_changed_at >= record.call.sent_at else None
