"""Each call that changes something in EC2, as boto3's keyword arguments."""

from typing import Any

from attachsvc.service.core.calls import (
    AttachVolume,
    Call,
    CreateSnapshot,
    CreateSnapshots,
    CreateVolume,
    DeleteSnapshot,
    DeleteVolume,
    DetachVolume,
    ModifyVolume,
    VolumeSpec,
)


def parameters_of(call: Call) -> dict[str, Any]:
    return {name: value for name, value in _all_parameters(call).items() if value is not None}


def _all_parameters(call: Call) -> dict[str, Any]:
    match call:
        case AttachVolume():
            return {
                "VolumeId": call.volume_id,
                "InstanceId": call.instance_id,
                "Device": call.device,
                "EbsCardIndex": call.card,
            }
        case DetachVolume():
            return {
                "VolumeId": call.volume_id,
                "InstanceId": call.instance_id,
                "Device": call.device or None,
                "Force": call.force or None,
            }
        case CreateVolume():
            return _of_new_volume(call.spec) | {"ClientToken": call.client_token}
        case ModifyVolume():
            return {
                "VolumeId": call.volume_id,
                "Size": call.size_gib,
                "VolumeType": call.type,
                "Iops": call.iops,
                "Throughput": call.throughput,
            }
        case DeleteVolume():
            return {"VolumeId": call.volume_id}
        case CreateSnapshot():
            return {
                "VolumeId": call.volume_id,
                "Description": call.description,
                "TagSpecifications": _tagging("snapshot", call.tags),
            }
        case CreateSnapshots():
            instance = {"InstanceId": call.instance_id, "ExcludeBootVolume": not call.with_root}
            excluded = {"ExcludeDataVolumeIds": list(call.excluded)} if call.excluded else {}
            return {
                "InstanceSpecification": instance | excluded,
                "Description": call.description,
                "TagSpecifications": _tagging("snapshot", call.tags),
            }
        case DeleteSnapshot():
            return {"SnapshotId": call.snapshot_id}


def _of_new_volume(spec: VolumeSpec) -> dict[str, Any]:
    multi_az = {
        "ConfigurationType": spec.multi_az,
        "StandbyAvailabilityZones": [{"AvailabilityZone": each} for each in spec.standby_zones],
    }
    return {
        "AvailabilityZone": spec.zone,
        "Size": spec.size_gib,
        "VolumeType": spec.type,
        "Iops": spec.iops,
        "Throughput": spec.throughput,
        # EC2 refuses false where the snapshot is encrypted, or the account encrypts by default.
        "Encrypted": spec.encrypted or None,
        "KmsKeyId": spec.kms_key,
        "MultiAttachEnabled": spec.multi_attach or None,
        "MultiAvailabilityZoneConfiguration": multi_az if spec.multi_az else None,
        "TrimOnAttach": spec.trim_on_attach,
        "OutpostArn": spec.outpost,
        "SnapshotId": spec.snapshot_id,
        "VolumeInitializationRate": spec.initialization_rate if spec.snapshot_id else None,
        "TagSpecifications": _tagging("volume", spec.tags),
    }


def _tagging(resource: str, tags: dict[str, str]) -> list[dict[str, Any]]:
    """The tags as parameters, sorted, since a client token holds only for identical ones."""
    pairs = [{"Key": key, "Value": value} for key, value in sorted(tags.items())]
    return [{"ResourceType": resource, "Tags": pairs}]
