"""Creating, changing, snapshotting and deleting volumes."""

import math
from dataclasses import replace

from tests.support.ec2sim import replies
from tests.support.ec2sim.history import Timeline, current, keep
from tests.support.ec2sim.things import (
    DEFAULT_KEY,
    Modification,
    Refusal,
    Snapshot,
    Violation,
    Volume,
)
from tests.support.ec2sim.world import World

TOKEN_LIFETIME = 12 * 3600
SNAPSHOT_GAP, MOST_PENDING = 15, 5
MODIFICATIONS_A_DAY = 4
_GENERAL, _PROVISIONED = ("gp3", "gp3a"), ("io1", "io2", "io2a")
_TAGGED = {"TagSpecifications", "DryRun"}
_SETTINGS = {"Size", "VolumeType", "Iops", "Throughput"}
PARAMETERS = {
    "CreateVolume": _TAGGED
    | _SETTINGS
    | {"AvailabilityZone", "ClientToken", "SnapshotId", "Encrypted", "KmsKeyId"}
    | {"MultiAttachEnabled", "VolumeInitializationRate", "TrimOnAttach", "OutpostArn"}
    | {"MultiAvailabilityZoneConfiguration"},
    "DeleteVolume": {"VolumeId", "DryRun"},
    "ModifyVolume": _SETTINGS | {"VolumeId", "DryRun"},
    "CreateSnapshot": _TAGGED | {"VolumeId", "Description"},
    "CreateSnapshots": _TAGGED | {"InstanceSpecification", "Description"},
    "DeleteSnapshot": {"SnapshotId", "DryRun"},
}


class Lifecycle(World):
    def __init__(self, now, seed):
        super().__init__(now, seed)
        self.on_created = self.on_snapshot = self.on_resized = None
        self.undeletable_snapshots = set()  # an image uses them, or they are locked
        self._made_at = {}  # by id, of what calls created
        self._initializing = []  # (MiB/s, until when)
        self._tokens = {}  # (token, zone) -> (parameters, volume, when)

    @current
    def add_snapshot(
        self, volume, *, tags=None, state="completed", own=True, started_at=None, id=None
    ):
        """One that has always been there. A stranger's is public."""
        found, id = self._get(volume), id or self._new_id("snap")
        started_at = self._long_ago if started_at is None else started_at
        details = found.size, found.encrypted, dict(tags or {}), started_at
        self._create(Snapshot(id, volume, *details, state, own, kms_key=found.kms_key), new=False)
        return id

    @current
    def archive(self, snapshot):
        """It stays `completed`, and no volume can be made from it."""
        self._change(snapshot, archived=True)

    @current
    def snapshot(self, snapshot, at=None):
        return self._get(snapshot, at)

    @current
    def snapshots(self):
        """Those that exist, oldest first."""
        return list(filter(None, (each.at(None) for each in self._listed["snap"])))

    @current
    def first_version(self, id):
        """A volume or a snapshot as it began, even if it is gone."""
        return next(filter(None, self._timelines[id].versions))

    @current
    def made_volumes(self):
        """The ids of the volumes that calls created and that exist, and are not being deleted."""
        made = (self._get(each.made[0]) for each in self._calls if _made_a_volume(each))
        return [each.id for each in made if each and each.state != "deleting"]

    @current
    def modification(self, volume, at=None):
        return self._get(f"mod-{volume}", at)

    @current
    def modify_by_hand(self, volume, **parameters):
        self._begin_modification(self._get(volume), parameters)

    def _create_volume(self, call, params):
        zone, token = params.get("AvailabilityZone"), params.get("ClientToken")
        first, made, when = self._tokens.get((token, zone), (None, None, -math.inf))
        # Near a quota, even a repeated call is refused.
        if len(self.made_volumes()) >= self.volume_quota:
            raise Refusal("VolumeLimitExceeded", "You have exceeded your maximum storage limit.")
        if token and self._time < when + TOKEN_LIFETIME:
            found = self._get(made)
            if first != params or found is None or found.state in ("deleting", "error"):
                raise Refusal("IdempotentParameterMismatch", "The client token was used before.")
            return replies.created_volume(found)
        volume = self._volume_for(params, zone)
        self._take_capacity(volume, params.get("VolumeInitializationRate"))
        self._create(volume, new=True)
        self._made_at[volume.id] = self._time
        self._tokens[token, zone] = params, volume.id, self._time
        call.took_effect, call.made = True, (volume.id,)
        usable = params.get("KmsKeyId") not in self.unusable_keys
        fault, _ = self._next_fault("create", ("vanish",))
        self.after(
            self._draw(self.create_seconds), self._end_creating, volume.id, usable and not fault
        )
        if self.on_created:
            self.on_created(volume.id)
        return replies.created_volume(volume)

    def _take_capacity(self, volume, rate):
        if volume.zone in self.full_zones:
            raise Refusal("InsufficientVolumeCapacity", "There is not enough capacity.")
        if rate:
            in_use = sum(each for each, until in self._initializing if until > self._time)
            if in_use + rate > self.rate_quota:
                raise Refusal("MadeUpRateCode", "AWS does not say which code this refusal has.")
            self._initializing.append((rate, self._time + volume.size * 1024 / rate))

    def _is_too_new(self, id):
        return self.shows_after and self._time < self._made_at.get(id, -math.inf) + self.shows_after

    def _check_dry_run(self, action, params):
        """A dry run judges the parameters too."""
        if action == "CreateVolume":
            self._volume_for(params, params.get("AvailabilityZone"))
        elif action == "CreateSnapshots":
            self._volumes_meant(params["InstanceSpecification"])

    def _volume_for(self, params, zone):
        if zone not in self.zones:
            raise Refusal("InvalidParameterValue", f"The zone '{zone}' does not exist.")
        source = self._find("snap", params["SnapshotId"]) if "SnapshotId" in params else None
        if source and source.archived:
            raise Refusal("IncorrectState", "Snapshot is in the archive tier")
        if source and source.state != "completed":
            raise Refusal("IncorrectState", f"Snapshot is in invalid state - {source.state}")
        size, kind = (
            params.get("Size", source.size if source else 0),
            params.get("VolumeType", "gp2"),
        )
        if size < (source.size if source else 1):
            raise Refusal("InvalidParameterValue", f"A size of {size} GiB is too small.")
        if ("KmsKeyId" in params and not params.get("Encrypted")) or (
            "VolumeInitializationRate" in params and source is None
        ):
            raise Refusal("InvalidParameterDependency", "A parameter needs another.")
        encrypted = params.get("Encrypted", False) or bool(source and source.encrypted)
        # Only the account's own snapshot hands its key on.
        inherited_key = source.kms_key if source and source.own else None
        return Volume(
            *(self._new_id("vol"), zone, "creating", _tags(params, "volume")),
            *(params.get("MultiAttachEnabled", False), encrypted, source and source.id, self._time),
            *(size, kind, *_speeds(kind, size, params)),
            kms_key=params.get("KmsKeyId", inherited_key or DEFAULT_KEY) if encrypted else None,
            trim_on_attach=params.get("TrimOnAttach"),
            standby_zone=self._standby_zone(params, zone),
            outpost=params.get("OutpostArn"),
        )

    def _standby_zone(self, params, zone):
        if (multi_az := params.get("MultiAvailabilityZoneConfiguration")) is None:
            return None
        standbys = [each["AvailabilityZone"] for each in multi_az["StandbyAvailabilityZones"]]
        if len(standbys) != 1 or standbys[0] not in self.zones - {zone}:
            raise Refusal("InvalidParameterValue", "Give exactly one other zone as the standby.")
        return standbys[0]

    def _end_creating(self, volume, usable):
        if self._put_off(volume, self._end_creating, volume, usable):
            return
        if usable:
            self._change(volume, state="available")
        else:
            self._timelines[volume].add(self._time, None)

    def _delete_volume(self, call, params):
        volume = self._find("vol", params["VolumeId"])
        if volume.attachments:
            raise Refusal("VolumeInUse", f"Volume {volume.id} is currently attached")
        if volume.state not in ("available", "error"):
            raise Refusal("IncorrectState", f"The volume '{volume.id}' is '{volume.state}'")
        call.took_effect = True
        self._change(volume.id, state="deleting")
        self.after(self._draw(self.delete_seconds), self.delete_volume, volume.id)
        return replies.TRUE

    def _modify_volume(self, call, params):
        modification = self._begin_modification(self._find("vol", params["VolumeId"]), params)
        call.took_effect = True
        return replies.modified(modification)

    def _begin_modification(self, volume, params):
        size, kind = params.get("Size", volume.size), params.get("VolumeType", volume.type)
        if size < volume.size:
            raise Refusal("InvalidParameterValue", "New size cannot be smaller than existing size")
        id = f"mod-{volume.id}"
        last = self._get(id)
        if last and last.state in ("modifying", "optimizing"):
            raise Refusal("IncorrectModificationState", f"{volume.id} is still being modified")
        lately = tuple(each for each in last.lately if each > self._time - 86400) if last else ()
        if len(lately) >= MODIFICATIONS_A_DAY:
            raise Refusal("VolumeModificationRateExceeded", "You've reached the modification rate.")
        keeps = kind == volume.type != "gp2"  # another type falls back to its own least
        kept = {"Iops": volume.iops, "Throughput": volume.throughput} if keeps else {}
        iops, throughput = _speeds(kind, size, {k: v for k, v in kept.items() if v} | params)
        targets = {"size": size, "type": kind, "iops": iops, "throughput": throughput}
        new = Modification(id, volume.id, "modifying", self._time, (*lately, self._time), **targets)
        if id not in self._timelines:
            self._timelines[id] = Timeline(len(self._listed["mod"]), None)
            self._listed["mod"].append(self._timelines[id])
        self._timelines[id].add(self._time, new)
        self._change(volume.id, **targets)  # DescribeVolumes shows it before the instance does
        self.after(self._draw(self.modify_seconds), self._optimize, new)
        return new

    def _optimize(self, modification):
        if self._put_off(modification.volume, self._optimize, modification):
            return
        self._change(modification.id, state="optimizing")
        if self.on_resized:
            self.on_resized(modification.volume)
        self.after(
            self._draw(self.optimize_seconds),
            lambda: self._change(modification.id, state="completed"),
        )

    def _create_snapshot(self, call, params):
        [taken] = self._take_snapshots(call, [self._find("vol", params["VolumeId"])])
        return replies.created_snapshot(taken)

    def _create_snapshots(self, call, params):
        volumes = self._volumes_meant(params["InstanceSpecification"])
        return replies.created_snapshots(self._take_snapshots(call, volumes))

    def _volumes_meant(self, wanted):
        instance = self._find("i", wanted["InstanceId"])
        excluded = wanted.get("ExcludeDataVolumeIds", ())
        if len(excluded) > 40 or self.root_volume(instance.id) in excluded:
            raise Refusal("InvalidParameterValue", "Invalid value for ExcludeDataVolumeIds.")
        return [
            self._get(each.volume)
            for each in instance.attachments
            if each.volume not in excluded
            and not (wanted.get("ExcludeBootVolume") and each.device == instance.root)
        ]

    def _take_snapshots(self, call, volumes):
        for volume in volumes:
            if volume.state != "available":
                raise Refusal("IncorrectState", f"The volume '{volume.id}' is '{volume.state}'")
            earlier = [each for each in self.snapshots() if each.volume == volume.id]
            if any(self._time - each.started_at < SNAPSHOT_GAP for each in earlier):
                raise Refusal("SnapshotCreationPerVolumeRateExceeded", "The rate was exceeded.")
            most_pending = 1 if volume.type in ("st1", "sc1") else MOST_PENDING
            if sum(each.state == "pending" for each in earlier) >= most_pending:
                raise Refusal("ConcurrentSnapshotLimitExceeded", "Too many are in progress.")
        tags = _tags(call.params, "snapshot")
        taken = [
            Snapshot(
                self._new_id("snap"),
                each.id,
                each.size,
                each.encrypted,
                tags,
                self._time,
                kms_key=each.kms_key,
            )
            for each in volumes
        ]
        call.took_effect, call.made = True, tuple(each.id for each in taken)
        for each in taken:
            self._create(each, new=True)
            self._made_at[each.id] = self._time
            fault, _ = self._next_fault("snapshot", ("spoil_snapshot",))
            state = "error" if fault else "completed"
            self.after(self._draw(self.snapshot_seconds), self._end_snapshot, each.id, state)
            if self.on_snapshot:
                self.on_snapshot(each.id)
        return taken

    def _end_snapshot(self, snapshot, state):
        found = self._get(snapshot)
        if found and not self._put_off(found.volume, self._end_snapshot, snapshot, state):
            self._timelines[snapshot].add(self._time, replace(found, state=state))

    def _delete_snapshot(self, call, params):
        snapshot = self._find("snap", params["SnapshotId"])
        if snapshot.id in self.undeletable_snapshots:
            raise Refusal("InvalidSnapshot.InUse", f"The snapshot {snapshot.id} is in use.")
        call.took_effect = True
        self._timelines[snapshot.id].add(self._time, None)
        return replies.TRUE

    def _describe_snapshots(self, call, params):
        ids, only_own = params.get("SnapshotIds"), params.get("OwnerIds") == ["self"]
        if not (ids or only_own):
            keep(self._violations, Violation("strangers_snapshots", call))
        found, token = self._list(call, "snap", ids, "snapshot-id", 1000)
        return replies.snapshots([each for each in found if each.own or not only_own], token)

    def _describe_modifications(self, call, params):
        if params.get("VolumeIds"):
            raise Refusal("InvalidVolumeModification.NotFound", "Modification does not exist.")
        return replies.modifications(*self._list(call, "mod", None, "id", 500))


def _made_a_volume(call):
    return call.action == "CreateVolume" and call.made


def tag_keys(params):
    return {tag["Key"] for each in params.get("TagSpecifications", ()) for tag in each["Tags"]}


def _tags(params, resource):
    specifications = params.get("TagSpecifications", ())
    if any(each["ResourceType"] != resource for each in specifications):
        raise Refusal("InvalidParameterValue", f"Only a {resource} can be tagged by this call.")
    tags = {tag["Key"]: tag.get("Value", "") for each in specifications for tag in each["Tags"]}
    if len(tags) > 50:
        raise Refusal("TagLimitExceeded", "The maximum number of tags was reached.")
    if any(key.startswith("aws:") for key in tags):
        raise Refusal("InvalidParameterValue", "Tag keys starting with 'aws:' are reserved.")
    return tags


def _speeds(kind, size, params):
    """IOPS and throughput."""
    iops, throughput = params.get("Iops"), params.get("Throughput")
    if kind not in (*_GENERAL, *_PROVISIONED, "gp2", "st1", "sc1", "standard"):
        raise Refusal("InvalidParameterValue", f"Value ({kind}) for volumeType is invalid.")
    if (iops and kind not in _GENERAL + _PROVISIONED) or (throughput and kind not in _GENERAL):
        raise Refusal("InvalidParameterCombination", f"The parameter is not supported for {kind}.")
    if kind in _GENERAL:
        iops, throughput = iops or 3000, throughput or 125
        if not 125 <= throughput <= min(2000, iops / 4):
            raise Refusal("InvalidParameterValue", f"{throughput} MiB/s does not fit {iops} IOPS.")
        return iops, throughput
    if kind in _PROVISIONED:
        return iops or 3000, None
    return (max(100, 3 * size) if kind == "gp2" else None), None
