"""Keeps the safety waits whole across a gap that may be a step of the clock rather than time."""

from dataclasses import replace

from attachsvc.core.attachment.record import Record


def postponed(moment: float, wait: float, since: float, gap: float) -> float:
    """The start of a wait, put off by the gap if the wait was still running at `since`."""
    return moment + gap if moment + wait > since else moment


def with_waits_postponed(record: Record, since: float, gap: float, settle_time: float) -> Record:
    """Each wait that was running at `since` has as long left after the gap as it had before it.

    Deadlines stay as they are, so a request that may have grown old still expires.
    """

    def later(moment: float, wait: float) -> float:
        return postponed(moment, wait, since, gap)

    call, attach, detach = record.call, record.attach, record.detach
    if detach:  # its deadline counts from `at`, whereas an attach's counts from `queued_at`
        start = later(detach.at + detach.postponed_by, settle_time)
        detach = replace(detach, postponed_by=start - detach.at)
    if detach and detach.down_since:
        detach = replace(detach, down_since=later(detach.down_since, settle_time))
    return replace(
        record,
        attach=attach and replace(attach, at=later(attach.at, settle_time)),
        detach=detach,
        call=call and replace(call, ended_at=later(call.ended_at, settle_time)),
        unanswered=tuple(replace(it, until=later(it.until, 0)) for it in record.unanswered),
        present_at=record.present_at and later(record.present_at, settle_time),
        settled_at=later(record.settled_at, 0),
    )
