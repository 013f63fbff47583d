"""Each call that changes something in EC2, as boto3's keyword arguments."""

from typing import Any

from attachsvc.core.calls import AttachVolume, Call, DetachVolume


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
