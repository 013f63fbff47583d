"""The filters of the Describe calls."""

import re

from tests.support.ec2sim.things import Refusal

MAX_VALUES = 200
_TAGGED = {"availability-zone": lambda each: (each.zone,), "tag-key": lambda each: each.tags}
FIELDS = {
    "DescribeInstances": _TAGGED
    | {
        "instance-id": lambda each: (each.id,),
        "instance-state-name": lambda each: (each.state,),
        "block-device-mapping.volume-id": lambda each: [a.volume for a in each.attachments],
    },
    "DescribeVolumes": _TAGGED
    | {
        "volume-id": lambda each: (each.id,),
        "attachment.status": lambda each: [a.state for a in each.attachments],
        "status": lambda each: (each.status,),
        "attachment.instance-id": lambda each: [a.instance or "" for a in each.attachments],
    },
    "DescribeSnapshots": {
        "snapshot-id": lambda each: (each.id,),
        "volume-id": lambda each: (each.volume,),
        "status": lambda each: (each.state,),
        "tag-key": lambda each: each.tags,
    },
    "DescribeVolumesModifications": {"volume-id": lambda each: (each.volume,)},
    "DescribeInstanceTypes": {"instance-type": lambda each: (each.name,)},
}
_SPECIAL = re.compile(r"[*?\\]")
_PIECE = re.compile(r"\\?.", re.DOTALL)
_WILDCARDS = {"*": ".*", "?": ".?"}


class Filters:
    def __init__(self, action, filters):
        if sum(len(each.get("Values", ())) for each in filters) > MAX_VALUES:
            message = f"The maximum number of filter values in a single call is {MAX_VALUES}"
            raise Refusal("FilterLimitExceeded", message)
        self.literals = {}  # the values of the filters without wildcards, for the indexes
        self._tests = [self._test(action, each["Name"], each.get("Values")) for each in filters]

    def match(self, thing):
        return all(any(map(accepts, field(thing))) for field, accepts in self._tests)

    def _test(self, action, name, values):
        field = _tag(name[4:]) if name.startswith("tag:") else FIELDS[action].get(name)
        if field is None or not values:
            raise Refusal("InvalidParameterValue", f"The filter '{name}' is invalid")
        if _SPECIAL.search("".join(values)):
            return field, re.compile("|".join(map(_pattern, values)), re.DOTALL).fullmatch
        self.literals[name] = values
        return field, frozenset(values).__contains__


def _tag(key):
    return lambda each: (each.tags[key],) if key in each.tags else ()


def _pattern(value):
    return "".join(_WILDCARDS.get(each) or re.escape(each[-1]) for each in _PIECE.findall(value))
