"""Attaching, detaching and describing, and what happens to a call on its way."""

import re
import time

from tests.support.ec2sim import replies
from tests.support.ec2sim.faults import ATTACH_FAULTS, CALL_FAULTS, DESCRIBES, WRITES
from tests.support.ec2sim.filters import Filters
from tests.support.ec2sim.history import current, keep
from tests.support.ec2sim.lifecycle import PARAMETERS, Lifecycle, tag_keys
from tests.support.ec2sim.things import Call, Refusal, Violation, letter

_LISTING = {"Filters", "MaxResults", "NextToken", "DryRun"}
_PAIR = {"VolumeId", "InstanceId", "Device", "DryRun"}
_PARAMETERS = PARAMETERS | {
    "AttachVolume": _PAIR | {"EbsCardIndex"},
    "DetachVolume": _PAIR | {"Force"},
    "DescribeInstances": _LISTING | {"InstanceIds"},
    "DescribeVolumes": _LISTING | {"VolumeIds"},
    "DescribeSnapshots": _LISTING | {"SnapshotIds", "OwnerIds"},
    "DescribeVolumesModifications": _LISTING | {"VolumeIds"},
    "DescribeInstanceTypes": _LISTING | {"InstanceTypes"},
}
_MALFORMED = {
    "FilterLimitExceeded",
    "InvalidPaginationToken",
    "InvalidParameterCombination",
    "MissingParameter",
    "UnknownParameter",
}
_XVD = r"xvd(?:[a-z]|[a-c][a-z]|d[a-x])"
_LINUX_NAME = re.compile(rf"/dev/(?:sd[a-z]|sda[12]|{_XVD})")
_WINDOWS_NAME = re.compile(rf"{_XVD}|/dev/sda1")
_ID = re.compile(r"(i|vol|snap)-(?:[0-9a-f]{8}|[0-9a-f]{17})")
_NOUNS = {"i": "InvalidInstanceID", "vol": "InvalidVolume", "snap": "InvalidSnapshot"}
_OUTAGES = {True: "lose_call", "silent": "lose_call", "503": "unavailable"}
_REFUSALS = {
    "fail_before": ("InternalError", "An internal error has occurred"),
    "unavailable": ("Unavailable", "The server is overloaded and can't handle the request."),
    "throttle": ("RequestLimitExceeded", "Request limit exceeded."),
}


class Ec2Sim(Lifecycle):
    def __init__(self, now=time.time, seed=0, **attributes):
        super().__init__(now, seed)
        self.realistic = False  # pad each instance to about 5 KB; set it before the first read
        self.on_call = None
        for name, value in attributes.items():
            getattr(self, name)
            setattr(self, name, value)

    @current
    def call(self, action, params):
        """A call that reaches EC2 now: (status, body), or None if no reply goes back."""
        request_id = f"00000000-0000-4000-8000-{next(self._serials):012x}"
        call = Call(action, dict(params), self._time, request_id)
        keep(self._calls, call)
        self._counts[action, None] += 1
        reply = self._answer(call)
        if self.on_call:
            self.on_call(call)
        return reply

    def _answer(self, call):
        if self.outage:
            call.fault, detail = _OUTAGES[self.outage], None
        elif self._meets_disruption(call):
            call.fault, detail = _OUTAGES[self.disruption], None
        else:
            call.fault, detail = self._next_fault(call.action, CALL_FAULTS)
        if call.fault == "land_late" and call.action in WRITES:
            call.outcome = "pending"
            self.after(
                self._draw(self.late_seconds if detail is None else detail), self._land, call
            )
            return None
        if call.fault in ("lose_call", "land_late"):
            self._conclude(call, "lost")
            return None
        reply = self._land(call, detail if call.fault == "refuse" else _REFUSALS.get(call.fault))
        if call.fault == "lose_reply":
            return None
        if call.fault == "fail_after":
            return replies.error(call, *_REFUSALS["fail_before"])
        if call.fault == "garble_reply":
            return replies.not_xml(reply, self._random)
        call.answered = call.fault != "fail_before"
        return reply

    def _meets_disruption(self, call):
        if call.action != "DescribeInstances" or not self.disrupted_zones:
            return False
        ids = call.params.get("InstanceIds")
        named = filter(None, map(self._get, ids or ()))
        return not ids or any(each.zone in self.disrupted_zones for each in named)

    def _land(self, call, refusal=None):
        call.landed_at = self._time
        try:
            if refusal:
                raise Refusal(*refusal)
            self._admit(call)
            content = self._HANDLERS[call.action](self, call, call.params)
        except Refusal as error:
            if error.code in _MALFORMED and not refusal:
                keep(self._violations, Violation("malformed", call))
            self._conclude(call, error.code)
            return replies.error(call, error.code, error.message)
        self._conclude(call, "ok")
        return replies.success(call, content)

    def _conclude(self, call, outcome):
        call.outcome = outcome
        self._counts[call.action, outcome] += 1

    def _admit(self, call):
        action, params = call.action, call.params
        if action not in _PARAMETERS:
            raise Refusal("InvalidAction", f"The action {action} is not valid for this web service")
        unfiltered = action in DESCRIBES and not any(params[k] for k in params if k != "DryRun")
        bucket = self.buckets.get(f"{action} unfiltered" if unfiltered else action)
        if bucket and not bucket.take(self._time):
            raise Refusal(*_REFUSALS["throttle"])
        if unknown := params.keys() - _PARAMETERS[action]:
            raise Refusal("UnknownParameter", f"The parameter {min(unknown)} is not recognized")
        if action in self.denied:
            message = f"You are not authorized to perform this operation: ec2:{action}"
            raise Refusal("UnauthorizedOperation", message)
        if action.startswith("Create") and not self.required_tags <= tag_keys(params):
            raise Refusal("UnauthorizedOperation", "A policy denies this without certain tags.")
        if params.get("DryRun"):
            self._check_dry_run(action, params)
            raise Refusal("DryRunOperation", "Request would have succeeded, but DryRun flag is set")

    def _find(self, prefix, id, at=None):
        match = _ID.fullmatch(id)
        if not match or match[1] != prefix:
            code = "InvalidInstanceID" if prefix == "i" else "InvalidVolumeID"
            raise Refusal(f"{code}.Malformed", f'Invalid id: "{id}"')
        if found := self._get(id, at):
            return found
        raise Refusal(f"{_NOUNS[prefix]}.NotFound", f"The ID '{id}' does not exist")

    def _attach(self, call, params):
        _require(params, "VolumeId", "InstanceId", "Device")
        instance = self._find("i", params["InstanceId"])
        volume = self._find("vol", params["VolumeId"])
        device, card = params["Device"], params.get("EbsCardIndex")
        _check_pair(volume, instance)
        clashes = self._check_device(call, instance, device)
        overfull = self._check_room(instance, card)
        if volume.id in self.revoked_keys:
            message = "The encrypted volume was unable to access the KMS key."
            raise Refusal("CustomerKeyHasBeenRevoked", message)
        call.took_effect = True
        attachment = self._begin_attach(volume.id, instance.id, device, card, "call")
        fault, _ = self._next_fault("attach", ATTACH_FAULTS)
        dead = letter(device) in self._dead.get(instance.id, ())
        if clashes or overfull or dead or fault == "hang_attach":
            self._hung[volume.id, instance.id] = attachment.serial
        else:
            end = self._undo_attach if fault else self._finish_attach
            self.after(self._seconds("attach", volume.id), end, attachment)
        return replies.attachment(attachment)

    def _check_device(self, call, instance, device):
        """Whether it is a second spelling that EC2 accepts, and leaves hanging."""
        invalid = f"Invalid value '{device}' for unixDevice."
        if self.device_names:
            legal = device in self.device_names
        else:
            legal = (_WINDOWS_NAME if instance.windows else _LINUX_NAME).fullmatch(device)
        if not legal:
            keep(self._violations, Violation("illegal_device", call))
            raise Refusal("InvalidParameterValue", f"{invalid} It is not a valid EBS device name.")
        wanted = letter(device)
        other = next((each for each in instance.attachments if letter(each.device) == wanted), None)
        if other and other.device != device:
            keep(self._violations, Violation("second_spelling", call, other))
            if self.second_spelling == "hang":
                return True
        if other or wanted in self._hidden.get(instance.id, ()):
            message = f"{invalid} Attachment point {device} is already in use"
            raise Refusal("InvalidParameterValue", message)
        return False

    def _check_room(self, instance, card):
        """Whether it is full, and EC2 leaves the attach hanging instead of saying so."""
        kind = self.types.get(instance.type)
        if kind is None:
            return False
        if card is not None and not 0 <= card < kind.cards:
            raise Refusal("InvalidParameterValue", f"Invalid value '{card}' for EbsCardIndex.")
        limit = kind.true_limit or kind.limit
        if kind.limit_type == "shared":
            limit -= instance.interfaces - 1
        on_card = sum((each.card or 0) == (card or 0) for each in instance.attachments)
        full = on_card >= limit // kind.cards
        if full and self.when_full == "refuse":
            message = f"You have reached the maximum number of volumes for '{instance.id}'"
            raise Refusal("AttachmentLimitExceeded", message)
        return full

    def _detach(self, call, params):
        _require(params, "VolumeId")
        if "InstanceId" not in params:
            keep(self._violations, Violation("detach_without_instance", call))
        attachment = self._attachment_meant(params)
        instance = self._get(attachment.instance)
        if attachment.device == instance.root:
            keep(self._violations, Violation("root_detach", call))
            if instance.state != "stopped":
                message = f"Unable to detach root volume '{attachment.volume}' from '{instance.id}'"
                raise Refusal("IncorrectState", message)
        if params.get("Force"):
            self._held.get(instance.id, {}).pop(attachment.volume, None)
            if not self.is_down(instance.id):
                self.kill_letter(instance.id, attachment.device)
        if params.get("Force") or attachment.state in ("attaching", "attached"):
            call.took_effect = True
            self._begin_detach(attachment, self._seconds("detach", attachment.volume))
        return replies.attachment(self._pair(attachment.volume, instance.id))

    def _attachment_meant(self, params):
        volume = self._find("vol", params["VolumeId"])
        instance, device = params.get("InstanceId"), params.get("Device")
        if instance:
            self._find("i", instance)
        if not volume.attachments:
            message = f"Volume '{volume.id}' is in the '{volume.status}' state."
            raise Refusal("IncorrectState", message)
        for each in volume.attachments:
            same_device = device in (None, each.device) or not self.detach_checks_device
            if each.instance and instance in (None, each.instance) and same_device:
                return each
        message = f"The volume '{volume.id}' is not attached to instance '{instance}' as '{device}'"
        raise Refusal("InvalidAttachment.NotFound", message)

    def _describe_instances(self, call, params):
        found, token = self._list(call, "i", params.get("InstanceIds"), "instance-id", 1000)
        return replies.instances(found, token, self.realistic)

    def _describe_volumes(self, call, params):
        found, token = self._list(call, "vol", params.get("VolumeIds"), "volume-id", 500)
        return replies.volumes(found, token)

    def _describe_types(self, call, params):
        names = params.get("InstanceTypes") or list(self.types)
        if unknown := [each for each in names if each not in self.types]:
            message = f"The following supplied instance types do not exist: {unknown}"
            raise Refusal("InvalidInstanceType", message)
        filters = Filters(call.action, params.get("Filters", ()))
        return replies.types(filter(filters.match, map(self.types.get, dict.fromkeys(names))))

    def _list(self, call, prefix, ids, id_filter, most):
        """One page and its token, which is the place to go on from."""
        filters = Filters(call.action, call.params.get("Filters", ()))
        start, size = self._page(call.params, ids, most)
        at = call.shown_at = self._time - self._draw(self._lags.get(call.action, 0))
        for each in ids or ():
            self._find(prefix, each, at)
        ids = ids or filters.literals.get(id_filter)
        if not ids and (holders := filters.literals.get("attachment.instance-id")):
            instances = filter(None, (self._get(each, at) for each in holders))
            ids = [each.volume for instance in instances for each in instance.attachments]
        listed, found = self._listed[prefix], []
        for place in range(start, len(listed)) if ids is None else self._places(prefix, ids, start):
            thing = listed[place].at(at)
            if thing and filters.match(thing) and not self._is_too_new(thing.id):
                if len(found) == size:
                    return found, f"{'page' if found else 'empty'}-{place}"
                found.append(thing)
        return found, None

    def _places(self, prefix, ids, start):
        known = (self._timelines.get(each) for each in ids if each.startswith(prefix))
        return sorted({each.place for each in known if each and each.place >= start})

    def _page(self, params, ids, most):
        size, token = params.get("MaxResults"), params.get("NextToken") or "page-0"
        if size is not None and ids:
            message = "The parameter MaxResults cannot be used with a list of ids"
            raise Refusal("InvalidParameterCombination", message)
        if size is not None and not 5 <= size <= 1000:
            message = f"Value ( {size} ) for parameter maxResults is invalid."
            raise Refusal("InvalidParameterValue", message)
        kind, _, start = token.partition("-")
        if kind not in ("page", "empty") or not start.isdecimal():
            raise Refusal("InvalidPaginationToken", f"The token '{token}' is invalid")
        sizes = [size and min(size, most), self.page_limit]
        if self._happens("short_page"):
            sizes.append(self._random.randint(1, 3))
        if kind != "empty" and self._happens("empty_page"):
            return int(start), 0
        return int(start), min(filter(None, sizes), default=None)

    _HANDLERS = {  # noqa: RUF012
        "AttachVolume": _attach,
        "DetachVolume": _detach,
        "DescribeInstances": _describe_instances,
        "DescribeVolumes": _describe_volumes,
        "DescribeInstanceTypes": _describe_types,
        "CreateVolume": Lifecycle._create_volume,
        "DeleteVolume": Lifecycle._delete_volume,
        "ModifyVolume": Lifecycle._modify_volume,
        "CreateSnapshot": Lifecycle._create_snapshot,
        "CreateSnapshots": Lifecycle._create_snapshots,
        "DeleteSnapshot": Lifecycle._delete_snapshot,
        "DescribeSnapshots": Lifecycle._describe_snapshots,
        "DescribeVolumesModifications": Lifecycle._describe_modifications,
    }


def _require(params, *names):
    for name in names:
        if not params.get(name):
            raise Refusal("MissingParameter", f"The request must contain the parameter {name}")


def _check_pair(volume, instance):
    if volume.zone != instance.zone:
        message = f"The volume '{volume.id}' is not in the same availability zone as the instance"
        raise Refusal("InvalidVolume.ZoneMismatch", message)
    if instance.state not in ("running", "stopped"):
        raise Refusal("IncorrectState", f"Instance '{instance.id}' is not 'running'.")
    if volume.state != "available":
        raise Refusal("IncorrectState", f"{volume.id} is not 'available'.")
    holders = [each.instance for each in volume.attachments]
    if instance.id in holders or (holders and not volume.multi_attach):
        raise Refusal("VolumeInUse", f"{volume.id} is already attached to an instance")
    if len(holders) >= 16:
        raise Refusal("AttachmentLimitExceeded", f"{volume.id} is attached to 16 instances")
