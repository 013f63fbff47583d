"""When a volume may be formatted: once, and only if nothing suggests that it ever held data."""

from dataclasses import dataclass, replace

from attachsvc.core.attachment.record import Phase, Record
from attachsvc.core.errors import Code, Error
from attachsvc.core.observation import ObservedVolume


@dataclass(frozen=True, slots=True)
class VolumeHistory:
    """What the service remembers of a volume for good."""

    volume_id: str
    had_filesystem: bool = False
    attached_by_others: bool = False
    was_shared: bool = False
    approved: bool = False
    format_uuid: str | None = None


def grant(
    history: VolumeHistory,
    record: Record,
    volume: ObservedVolume,
    uuid: str | None,
    *,
    approve: bool,
    database_created_at: float,
) -> VolumeHistory:
    """The history with the grant, or with only an admin's approval if there is no `uuid`."""
    history = replace(history, approved=history.approved or approve)
    why = _never(history, record, volume)
    if uuid is not None:
        why = why or _not_now(history, record, volume, uuid)
        why = why or _needs_admin(history, record, volume, database_created_at)
    if why:
        raise Error(Code.FORMAT_REFUSED, f"{volume.id} may not be formatted: {why}")
    return replace(history, format_uuid=uuid or history.format_uuid)


def _never(history: VolumeHistory, record: Record, volume: ObservedVolume) -> str | None:
    if history.had_filesystem:
        return "it has been seen with a filesystem"
    if volume.snapshot_id:
        return f"it came from the snapshot {volume.snapshot_id}"
    if history.was_shared or record.shared or len(volume.attachments) > 1:
        return "it is, or has been, shared between instances"
    return None


def _not_now(
    history: VolumeHistory, record: Record, volume: ObservedVolume, uuid: str
) -> str | None:
    if record.phase is not Phase.ATTACHED or record.leaving or not record.managed:
        return f"this service does not have it attached to {record.instance_id}"
    if history.format_uuid not in (None, uuid):
        return f"its one format was granted already, with the UUID {history.format_uuid}"
    return None


def _needs_admin(
    history: VolumeHistory, record: Record, volume: ObservedVolume, database_created_at: float
) -> str | None:
    """A blank encrypted volume can read as noise, just as a damaged one does."""
    known = (volume.created_at or 0) >= database_created_at and not history.attached_by_others
    if not volume.encrypted or known or history.approved or history.format_uuid:
        return None
    return (
        "it is encrypted, and has a past that this service does not know; if it is blank, an "
        f"admin can say so with `attachsvc allow-format {volume.id} {record.instance_id}`"
    )
