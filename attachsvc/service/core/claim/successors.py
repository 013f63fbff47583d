"""Whether an instance that waits for a dataset could really have it, if its holder let go."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from attachsvc.service.core.attachment.instance import Instance, free_slots
from attachsvc.service.core.attachment.record import Record
from attachsvc.service.core.claim.claim import Claim
from attachsvc.service.core.job.release import Handover


@dataclass(frozen=True, slots=True)
class Candidate:
    instance: Instance
    claims: Sequence[Claim]  # those of its claims that wait
    records: Sequence[Record]
    named_volume_ids: Collection[str]  # those that its agent's mounts name


def has_the_tags_of(claim: Claim, volumes: Mapping[str, Mapping[str, str]]) -> bool:
    """Whether the claim is for one of these volumes, whatever keeps it from that."""
    wanted = claim.terms.tags.items()
    return not claim.terms.of_pool and any(wanted <= e.items() for e in volumes.values())


def objection_to(candidate: Candidate, handover: Handover) -> str | None:
    """Why the candidate is no successor, in words that follow "it waits, but"."""
    report, observed = candidate.instance.report, candidate.instance.observed
    if observed is None or observed.state != "running":
        return f"it is {observed.state if observed else 'not known to be running'}"
    if not report.revision or report.silent:
        return "its agent does not report"
    if report.notice:
        return report.notice
    for volume_id, tags in handover.tags.items():
        if any(each.is_in_line_for(volume_id, handover.zone, tags) for each in candidate.claims):
            continue
        if observed.zone != handover.zone:
            return f"it is in {observed.zone}, and has no claim that {volume_id} may follow there"
        return f"it has no claim that could have {volume_id}"
    if shared := [each for each in handover.other_volume_ids if each in candidate.named_volume_ids]:
        return f"it also needs {shared[0]}, which is mounted by its id and so is not handed over"
    for volume_id, tags in handover.outer.items():
        if any(has_the_tags_of(each, {volume_id: tags}) for each in candidate.claims):
            return f"it also needs {volume_id}, which this is mounted in; hand that over instead"
    used = len(candidate.instance.foreign(candidate.records))
    free = free_slots(observed, used + sum(each.occupies_slot for each in candidate.records))
    if free is not None and free < len(handover.tags):
        return f"it has room for {free} more volumes, and would need {len(handover.tags)}"
    return None
