"""What `explain` advises in each situation. A dangerous command must come only where it is due."""

from dataclasses import replace

import pytest

from attachsvc.common.errors import Problem
from attachsvc.service.core.attachment.advice import Holding, advise
from attachsvc.service.core.attachment.instance import Instance, Report
from attachsvc.service.core.attachment.record import AttachRequest, DetachRequest, Phase, Record
from attachsvc.service.core.observation import (
    ObservedAttachment,
    ObservedInstance,
    ObservedVolume,
    Read,
)

NOW = 10_000
FOUND = Read(ObservedVolume("V", "zone", "in-use"), NOW, NOW)
ATTACH, DETACH = AttachRequest("ann", "g"), DetachRequest("ann")
FORCE = 'detach V A --force --reason "WHY"'
TAKEOVER = "attach V INSTANCE --takeover"


def on(id="A", phase="attached", shown="attached", state="running", reported=None, **record):
    """`reported` is how long ago the agent said that it is mounted."""
    device, code = record.pop("device", "/dev/xvdf"), record.pop("error", None)
    observed = ObservedInstance(id, "zone", state, "m5.large", "/dev/xvda", can_hibernate=False)
    if state == "hibernated":
        observed = replace(observed, state="stopped", hibernated=True)
    report = (
        Report() if reported is None else Report(("V",), 1, NOW - reported, silent=reported > 180)
    )
    return Holding(
        Record(
            id,
            "V",
            phase=Phase(phase),
            device=device,
            error=code and Problem(code, "why"),
            **record,
        ),
        Instance(id, observed, report=report),
        shown and ObservedAttachment("V", id, device, shown),
        by_others=phase == "apart" and shown is not None,
    )


def apart(id="A", **record):
    return on(id, "apart", None, updated_at=NOW, **record)


def leaving(shown="detaching", detach=DETACH, **record):
    return on(phase="detaching", shown=shown, detach=detach, **record)


CASES = {
    "never attached": ([], "attached to nothing", "attach V INSTANCE"),
    "detached": ([apart()], "attached to nothing", "attach V INSTANCE"),
    "attached": ([on()], "Unmount it before", None),
    "attached by others": ([on(phase="apart")], "Unmount it before", None),
    "root": ([on(device="/dev/sda1", state="stopped")], "root volume", None),
    "mounted": ([on(reported=179)], "remove its workload", None),
    "silent agent": ([on(reported=181)], "stop-instances --force --instance-ids A", TAKEOVER),
    "stopped": ([on(state="stopped", reported=999)], "A is stopped", TAKEOVER),
    "terminated": ([on(state="terminated")], "A is terminated", TAKEOVER),
    "hibernated": ([on(state="hibernated", reported=999)], "start that instance", None),
    "under way": ([leaving()], "nothing to do", "events --volume V --follow"),
    "busy": ([leaving("busy")], "Unmount it on A", FORCE),
    "busy by hand": ([on(phase="apart", shown="busy")], "can corrupt", FORCE),
    "overdue detach": ([leaving(uncertain=True)], "Unmount it on A", FORCE),
    "forced": ([leaving("busy", replace(DETACH, force=True))], "stop A", None),
    "overdue attach": (
        [on(phase="attaching", shown="attaching", attach=ATTACH, uncertain=True)],
        "safe to withdraw",
        "detach V A",
    ),
    "queued behind a detach": (
        [apart("B", attach=ATTACH), leaving(uncertain=True)],
        "Unmount it on A",
        FORCE,
    ),
    "revoked": ([apart(revoked=True)], "An admin took it", "attach V A --restore"),
    "revoked, and attached elsewhere by hand": (
        [apart(revoked=True), on("B", phase="apart")],
        "It is attached",
        None,
    ),
    "held elsewhere": ([apart("B", error="volume_in_use"), on(reported=0)], "workload on A", None),
    "attach refused": ([apart(error="ec2_refused")], "KMS", "doctor --volume V --instance A"),
    "detach refused": ([on(error="ec2_refused")], "permissions", "doctor --volume V --instance A"),
    "refused, still attached": ([on(error="device_mismatch")], "It is attached", None),
    "full": ([apart(error="instance_full")], "left nothing behind", "devices A"),
    "other failure": ([apart(error="zone_mismatch")], "Fix its cause", None),
}


@pytest.mark.parametrize(("holdings", "words", "command"), CASES.values(), ids=CASES)
def test_the_advice(holdings, words, command):
    advice = advise("V", holdings, FOUND, NOW, paused=False)

    assert words in advice.text
    assert advice.command == (command and f"attachsvc {command}")


def test_a_pause_matters_only_to_what_it_holds_back():
    def command(holding):
        return advise("V", [holding], FOUND, NOW, paused=True).command

    assert command(apart(attach=ATTACH)) == "attachsvc resume"
    assert command(leaving("busy")) == f"attachsvc {FORCE}"
    assert command(on()) is None


def test_nothing_is_advised_on_a_volume_that_ec2_does_not_show():
    unread = advise("V", [on(state="stopped")], None, NOW, paused=False)
    unknown = advise("V", [], Read(None, NOW, NOW), NOW, paused=False)

    assert unread.command == "attachsvc doctor"
    assert "does not know" in unknown.text and unknown.command is None
