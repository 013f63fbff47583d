"""Volume, instance and snapshot ids, taken as people paste them."""

import re

from attachsvc.common.errors import Code, Error, quoted

_DIGITS = r"(?:[0-9a-f]{17}|[0-9a-f]{8})"
# Kubernetes writes aws://us-east-1a/vol-…, aws:///vol-… and aws:///us-east-1a/i-….
_KUBERNETES = r"aws:///?(?:[a-z0-9-]+/)?"
_ARN = r"arn:aws[a-z-]*:ec2:[a-z0-9-]*:[0-9]*:"
_VOLUME = re.compile(rf"(?:{_KUBERNETES}|{_ARN}volume/)?(vol-{_DIGITS})")
_INSTANCE = re.compile(rf"(?:{_KUBERNETES}|{_ARN}instance/)?(i-{_DIGITS})")
_SNAPSHOT = re.compile(rf"(?:{_ARN}snapshot/)?(snap-{_DIGITS})")


def parse_volume_id(text: str) -> str:
    if match := _VOLUME.fullmatch(_tidy(text)):
        return match[1]
    raise _malformed(text, "a volume", "vol-", "an instance" if _is(_INSTANCE, text) else None)


def parse_instance_id(text: str) -> str:
    if match := _INSTANCE.fullmatch(_tidy(text)):
        return match[1]
    raise _malformed(text, "an instance", "i-", "a volume" if _is(_VOLUME, text) else None)


def parse_snapshot_id(text: str) -> str:
    if match := _SNAPSHOT.fullmatch(_tidy(text)):
        return match[1]
    raise _malformed(text, "a snapshot", "snap-", "a volume" if _is(_VOLUME, text) else None)


def _tidy(text: str) -> str:
    return text.strip().lower()


def _is(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.fullmatch(_tidy(text)) is not None


def _malformed(text: str, kind: str, prefix: str, actually: str | None) -> Error:
    hint = f"it is {actually} id" if actually else f"expected {prefix} and 8 or 17 hex digits"
    return Error(Code.INVALID_REQUEST, f"{quoted(text)} is not {kind} id: {hint}")
