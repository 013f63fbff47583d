"""A volume grows only as an operator asks, or by half when its agent reports it as filling up."""

import math

from tests.simulation.checks.past import BLIND, require
from tests.simulation.volumes.story import GROW_AT, MAX_SIZE


def check_growth(past):
    for call in past.effective("ModifyVolume"):
        volume, size = call.params["VolumeId"], call.params["Size"]
        changes = past.of_kind("change", call.at - BLIND, call.at)
        asked = any((each.volume, each.options["size"]) == (volume, size) for each in changes)
        require(asked or is_for_usage(past, call), "grown unasked:", call)


def is_for_usage(past, call):
    """Whether a report of a nearly full filesystem calls for the size that this call asks for."""
    return any(
        each.volume == call.params["VolumeId"]
        and each.began <= call.at
        and each.percent >= GROW_AT
        and call.params["Size"] == min(math.ceil(each.size * 1.5), MAX_SIZE)
        for each in past.story.usages
    )
