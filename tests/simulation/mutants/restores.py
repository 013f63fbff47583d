"""Faults in restoring, abandoning and cancelling."""

from dataclasses import replace

from attachsvc.service.control.mapping.presence import Hearing, Presence
from attachsvc.service.core.attachment import requests
from attachsvc.service.core.attachment.steps import change
from attachsvc.service.core.claim.claim import CancelledJob
from attachsvc.service.core.dataset import backups, spare
from tests.simulation.mutants.registry import caught_as


@caught_as("a cancelled job began again", twist="call_off")
def lets_a_claim_start_its_cancelled_job_again(patch):
    patch.setattr(CancelledJob, "of", lambda job: None)


@caught_as("an abandoned volume was given out", twist="lose_the_zone")
def confirms_an_abandoned_attachment(patch):
    patch.setattr(requests, "abandoned", change)


@caught_as("abandoned while its agent reported", twist="lose_the_zone")
def abandons_under_an_agent_that_reports(patch):
    patch.setattr(Presence, "hearing", lambda *_: Hearing.SILENT)


@caught_as("deleted unasked", twist="lose_the_zone")
def expires_an_abandoned_volume(patch):
    why_kept = spare.why_kept

    def as_any_other(old, *others):
        return why_kept(replace(old, known=replace(old.known, abandoned=False)), *others)

    patch.setattr(spare, "why_kept", as_any_other)


@caught_as("untrue: restore", twist="lose_the_zone")
def takes_the_oldest_backup_for_the_latest(patch):
    taken_at = backups.taken_at
    patch.setattr(backups, "taken_at", lambda backup: -taken_at(backup))
