"""Reads the XML of the two large listings: only the fields that we use, and a little at a time.

Every other reply goes through botocore's parser. `transport.LARGE_LISTINGS` says why these do not.
"""

import asyncio
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from attachsvc.service.core.observation import ObservedAttachment, ObservedInstance, ObservedVolume

T = TypeVar("T")

# Between two slices, which take a fraction of a millisecond each, requests are served.
_SLICE_BYTES = 16 * 1024
_SLICE_ITEMS = 8


class Unreadable(Exception):
    """The reply is not what EC2 sends, and so proves nothing."""


async def document(body: bytes) -> Element:
    # Without its namespace, ElementTree looks tags up in C.
    body = body[:512].replace(b" xmlns=", b" schema=", 1) + body[512:]
    parser = XMLParser(target=TreeBuilder())
    try:
        for start in range(0, len(body), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            parser.feed(body[start : start + _SLICE_BYTES])
        return parser.close()
    except ParseError:
        raise Unreadable("the reply is not XML") from None


async def items(root: Element, name: str, read: Callable[[Element], Iterator[T]]) -> list[T]:
    listing = root.find(name)
    if listing is None:  # an empty listing is an empty element
        raise Unreadable(f"the reply has no {name}")
    found: list[T] = []
    try:
        for place, item in enumerate(listing, 1):
            found += read(item)
            item.clear()  # or the whole tree is freed in one go
            if place % _SLICE_ITEMS == 0:
                await asyncio.sleep(0)
    except ValueError as error:
        raise Unreadable(f"the reply holds a malformed value: {error}") from None
    return found


def volumes(item: Element) -> Iterator[ObservedVolume]:
    volume_id = _required(item, "volumeId")
    attachments = (
        _attachment(each, volume_id, each.findtext("instanceId"), each.findtext("device"))
        for each in _children(item, "attachmentSet")
    )
    multi_az = item.find("multiAvailabilityZoneConfiguration")
    standbys = () if multi_az is None else _children(multi_az, "standbyAvailabilityZoneSet")
    yield ObservedVolume(
        volume_id,
        zone=item.findtext("availabilityZone", ""),
        state=item.findtext("status", ""),
        attachments=tuple(each for each in attachments if each.state != "detached"),
        multi_attach=_is_true(item, "multiAttachEnabled"),
        encrypted=_is_true(item, "encrypted"),
        snapshot_id=item.findtext("snapshotId") or item.findtext("sourceVolumeId") or None,
        created_at=_time(item.findtext("createTime")),
        tags=_tags(item),
        size_gib=_number(item.findtext("size")),
        type=item.findtext("volumeType") or None,
        iops=_number(item.findtext("iops")),
        throughput=_number(item.findtext("throughput")),
        kms_key=item.findtext("kmsKeyId") or None,
        trim_on_attach=item.findtext("trimOnAttach") or None,
        multi_az=None if multi_az is None else multi_az.findtext("configurationType") or None,
        standby_zones=tuple(filter(None, (each.findtext("availabilityZone") for each in standbys))),
        outpost=item.findtext("outpostArn") or None,
    )


def instances(reservation: Element) -> Iterator[ObservedInstance]:
    for item in _children(reservation, "instancesSet"):
        instance_id, state = _required(item, "instanceId"), _inner(item, "instanceState", "name")
        attachments = (
            _attachment(ebs, volume_id, instance_id, each.findtext("deviceName"))
            for each in _children(item, "blockDeviceMapping")
            if (ebs := each.find("ebs")) is not None and (volume_id := ebs.findtext("volumeId"))
        )
        present = (each for each in attachments if each.state != "detached")
        # The reason of the last stop can outlive it.
        reason = _inner(item, "stateReason", "code") if state.startswith("stop") else ""
        yield ObservedInstance(
            instance_id,
            zone=_inner(item, "placement", "availabilityZone"),
            state=state,
            type=item.findtext("instanceType", ""),
            root_device=item.findtext("rootDeviceName") or None,
            attachments=tuple(sorted(present, key=lambda each: each.volume_id)),
            hibernated="hibernat" in reason.lower(),
            can_hibernate=_flag(_inner(item, "hibernationOptions", "configured")),
            stop_reason=reason or None,
            windows=item.findtext("platform", "").lower() == "windows",
            interfaces=len(_children(item, "networkInterfaceSet")),
            tags=_tags(item),
        )


def _attachment(
    item: Element, volume_id: str, instance_id: str | None, device: str | None
) -> ObservedAttachment:
    return ObservedAttachment(
        volume_id,
        instance_id or None,
        device or None,
        item.findtext("status", ""),
        _time(item.findtext("attachTime")),
        _number(item.findtext("ebsCardIndex")),
        _flag(item.findtext("deleteOnTermination")),
    )


def _children(item: Element, name: str) -> list[Element]:
    parent = item.find(name)
    return [] if parent is None else list(parent)


def _inner(item: Element, outer: str, name: str) -> str:
    parent = item.find(outer)
    return "" if parent is None else parent.findtext(name, "")


def _required(item: Element, name: str) -> str:
    if text := item.findtext(name):
        return text
    raise Unreadable(f"an item of the reply has no {name}")


def _is_true(item: Element, name: str) -> bool:
    return item.findtext(name, "").lower() == "true"


def _flag(text: str | None) -> bool | None:
    return {"true": True, "false": False}.get((text or "").lower())


def _tags(item: Element) -> dict[str, str]:
    tags = _children(item, "tagSet")
    return dict(sorted((each.findtext("key", ""), each.findtext("value", "")) for each in tags))


def _number(text: str | None) -> int | None:
    return int(text) if text else None


def _time(text: str | None) -> float | None:
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
