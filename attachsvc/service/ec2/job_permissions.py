"""Dry runs of the calls that jobs make, with the parameters and tags that they would have."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from attachsvc.common.findings import Finding, Verdict
from attachsvc.common.tags import GROUP_TAG
from attachsvc.service.core.attachment.record import Pair
from attachsvc.service.core.calls import (
    Action,
    Call,
    CreateSnapshot,
    CreateSnapshots,
    CreateVolume,
    ModifyVolume,
    Result,
)
from attachsvc.service.core.dataset.classes import VolumeClass
from attachsvc.service.core.dataset.tags import JOB_TAG
from attachsvc.service.core.job import specs
from attachsvc.service.ec2.dry_runs import NEEDS_IDS, NOT_HONOURED, dry_run, finding, honoured
from attachsvc.service.ec2.gateway import MODIFICATIONS, SNAPSHOTS
from attachsvc.service.ec2.parameters import parameters_of
from attachsvc.service.ec2.transport import Transport

_FIX = "give the service's role the policy in deploy/iam-policy-volumes.json"
_TAGS = {JOB_TAG: "doctor"}
_ON_A_PAIR = (Action.MODIFY_VOLUME, Action.CREATE_SNAPSHOT, Action.CREATE_SNAPSHOTS)
_DELETIONS = (Action.DELETE_VOLUME, Action.DELETE_SNAPSHOT)
_ONLY_BY_SELFTEST = "it is not tried on real data; run `attachsvc selftest INSTANCE --create`"


async def check(
    transport: Transport,
    region: str,
    classes: Iterable[VolumeClass],
    pair: Pair | None,
    earlier: list[Result],
) -> list[Finding]:
    """Try the calls that jobs make, as dry runs.

    `earlier` has the results of dry runs of reads, which show whether DryRun is honoured.
    """
    so_far, findings = list(earlier), []
    for action in (SNAPSHOTS, MODIFICATIONS):
        so_far.append((await dry_run(transport, action))[0])
        findings.append(finding(action, so_far[-1], _FIX))
    for name, call in _calls(region, classes, pair):
        if not honoured(so_far):
            findings.append(Finding(name, Verdict.UNCHECKED, NOT_HONOURED))
            continue
        so_far.append((await dry_run(transport, call.action, **parameters_of(call)))[0])
        hint = f", and tag the instance and the volume {GROUP_TAG}"
        findings.append(finding(name, so_far[-1], _FIX + hint * (call.action in _ON_A_PAIR)))
    if pair is None:
        findings += [Finding(each, Verdict.UNCHECKED, NEEDS_IDS) for each in _ON_A_PAIR]
    return findings + [Finding(each, Verdict.UNCHECKED, _ONLY_BY_SELFTEST) for each in _DELETIONS]


def _calls(
    region: str, classes: Iterable[VolumeClass], pair: Pair | None
) -> Iterator[tuple[str, Call]]:
    for each in classes:
        group = {GROUP_TAG: each.groups[0]} if each.groups else {}
        spec = specs.new_volume(each, f"{region}a", group | _TAGS)
        if isinstance(each.snapshot, str):  # IAM judges the source too
            spec = replace(spec, snapshot_id=each.snapshot)
        yield f"CreateVolume:{each.name}", CreateVolume(spec, f"attachsvc-doctor-{each.name}"[:64])
    if pair:
        for call in (
            ModifyVolume(pair.volume_id),
            CreateSnapshot(pair.volume_id, _TAGS, "a dry run"),
            CreateSnapshots(pair.instance_id, False, (), _TAGS, "a dry run"),
        ):
            yield call.action, call
