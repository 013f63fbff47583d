"""What the store holds of an instance, and how that combines with its records into a mapping."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from attachsvc.core.attachment.record import Phase, Record
from attachsvc.core.letters import LetterHistory
from attachsvc.core.observation import ObservedAttachment, ObservedInstance

SILENT_AFTER = 180  # seconds without a report; agents send one every minute


@dataclass(frozen=True, slots=True)
class Report:
    mounted: tuple[str, ...] = ()
    revision: int = 0
    at: float = 0


@dataclass(frozen=True, slots=True)
class Instance:
    id: str
    # Its attachments are only those that no record stands for, so our own work never changes it.
    observed: ObservedInstance | None = None
    observed_at: float = 0
    letters: LetterHistory = field(default_factory=LetterHistory)
    report: Report = Report()

    @property
    def attached_by_others(self) -> list[str]:
        """The volumes that no record stood for when it was observed, the root aside."""
        if (observed := self.observed) is None:
            return []
        return [each.volume_id for each in observed.attachments if not observed.is_root(each)]

    def foreign(self, records: Iterable[Record]) -> list[ObservedAttachment]:
        if self.observed is None:
            return []
        return unrecorded(self.observed, self.observed_at, records)

    def mountable(self, records: list[Record]) -> list[str]:
        """The reported volumes that are attached here with no detach pending."""
        attached = {each.volume_id for each in records if each.phase is Phase.ATTACHED}
        attached |= {each.volume_id for each in self.foreign(records) if each.state == "attached"}
        attached -= {each.volume_id for each in records if each.leaving}
        return [volume_id for volume_id in self.report.mounted if volume_id in attached]


def unrecorded(
    instance: ObservedInstance, read_at: float, records: Iterable[Record]
) -> list[ObservedAttachment]:
    """The attachments in a read that no record knows better, as one that just saw it go does."""
    known = {each.volume_id for each in records if each.occupies_slot or read_at < each.settled_at}
    return [each for each in instance.attachments if each.volume_id not in known]


def free_slots(instance: ObservedInstance, used: int) -> int | None:
    if instance.ending:
        return 0
    return None if instance.limit is None else max(0, instance.limit - used)
