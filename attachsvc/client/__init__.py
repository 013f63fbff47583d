"""The Python client, which the command line and the agent use too."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote
from uuid import UUID

from attachsvc import wire
from attachsvc.client.jobs import JobCalls
from attachsvc.client.transport import error_of_reply
from attachsvc.core.errors import Code, Error, quoted
from attachsvc.core.ids import parse_instance_id, parse_volume_id
from attachsvc.wire.agents import fitted_report


class Client(JobCalls):
    """Every method raises `Error`; a service that cannot be reached is `unavailable`.

    Methods that take `wait` hold on for that many seconds, and then return the attachment as it
    stands. Check `finished`, or pass it to `follow`. `token` may be a function, which is asked
    before each request. A client can be shared between threads.
    """

    _answered_report: str | None = None  # the instance, unless a report may be in flight

    def attach(
        self,
        volume: str,
        instance: str,
        *,
        device: str | None = None,
        takeover: bool = False,
        shared: bool = False,
        restore: bool = False,
        wait: float = wire.DEFAULT_WAIT,
    ) -> wire.Attachment:
        body = {"device": device, "takeover": takeover, "shared": shared, "restore": restore}
        return self._call(wire.Attachment, "PUT", _pair(volume, instance), body, wait=wait)

    def detach(
        self,
        volume: str,
        instance: str,
        *,
        generation: str | None = None,
        ignore_mounted: bool = False,
        force: bool = False,
        reason: str | None = None,
        wait: float = wire.DEFAULT_WAIT,
    ) -> wire.Attachment:
        return self._call(
            wire.Attachment,
            "DELETE",
            _pair(volume, instance),
            generation=generation,
            ignore_mounted=ignore_mounted or None,
            force=force or None,
            reason=reason,
            wait=wait,
        )

    def attachment(self, volume: str, instance: str, *, wait: float = 0) -> wire.Attachment:
        """The attachment in any state. A failure is in its `error`, and is not raised."""
        return self._call(wire.Attachment, "GET", _pair(volume, instance), wait=wait)

    def follow(self, attachment: wire.Attachment, *, timeout: float) -> wire.Attachment:
        """Wait for an unfinished attachment. Raises if it fails, or ends the other way round.

        A claim is followed to its end, which may be on another volume.
        """
        deadline, latest = time.monotonic() + timeout, attachment
        while not latest.finished and (left := deadline - time.monotonic()) > 0:
            wait = min(left, wire.DEFAULT_WAIT)
            if attachment.claim and attachment.desired == "attached":
                latest = self.get_claim(attachment.claim, latest.instance_id, wait=wait)
            else:
                latest = self.attachment(latest.volume_id, latest.instance_id, wait=wait)
        if latest.error:
            raise error_of_reply(latest.error)
        if (latest.state if latest.finished else latest.desired) != attachment.desired:
            detail = f"{latest.volume_id} is now {latest.state}: someone asked for the opposite"
            raise Error(Code.SUPERSEDED, detail)
        return latest

    def claim(
        self,
        name: str,
        instance: str,
        tags: dict[str, str],
        *,
        takeover: bool = False,
        unique: bool = False,
        prefer: str | None = None,
        per_zone: bool = False,
        same: str | None = None,
        class_name: str | None = None,
        wait: float = wire.DEFAULT_WAIT,
    ) -> wire.Attachment:
        body = {"tags": tags, "takeover": takeover, "unique": unique, "prefer": prefer}
        # An older service refuses the keys that it does not know.
        body |= {
            key: value
            for key, value in {"per_zone": per_zone, "same": same, "class": class_name}.items()
            if value not in (None, False)
        }
        return self._call(wire.Attachment, "PUT", _claim(name, instance), body, wait=wait)

    def get_claim(self, name: str, instance: str, *, wait: float = 0) -> wire.Attachment:
        return self._call(wire.Attachment, "GET", _claim(name, instance), wait=wait)

    def release_claim(
        self, name: str, instance: str, *, wait: float = wire.DEFAULT_WAIT
    ) -> wire.Attachment:
        """End a claim by detaching its volume."""
        return self._call(wire.Attachment, "DELETE", _claim(name, instance), wait=wait)

    def report_damage(self, name: str, instance: str, volume: str, reason: str) -> wire.Attachment:
        """Have the volume of a pool's claim set aside. A long reason is cut short."""
        printable = "".join(each if each.isprintable() else " " for each in reason[:500])
        body = {"volume_id": volume, "reason": printable}
        return self._call(wire.Attachment, "PUT", f"{_claim(name, instance)}/damage", body)

    def mapping(self, instance: str, *, fresh: bool = False) -> wire.Mapping:
        path = f"{_instance(instance)}/devices"
        return self._call(wire.Mapping, "GET", path, fresh=fresh or None)

    def volume(self, volume: str) -> wire.Volume:
        return self._call(wire.Volume, "GET", f"/v1/volumes/{parse_volume_id(volume)}")

    def volumes(
        self,
        *,
        state: str | None = None,
        zone: str | None = None,
        class_name: str | None = None,
        tags: dict[str, str] | None = None,
        set_aside: bool | None = None,
    ) -> Iterator[wire.Volume]:
        """The inventory: the volumes that have a group or are set aside, as last read from EC2."""
        tag = [f"{key}={value}" for key, value in tags.items()] if tags else None
        query = {"state": state, "zone": zone, "class": class_name, "set_aside": set_aside}
        return self._items(wire.Page[wire.Volume], "/v1/volumes", tag=tag, **query)

    def clear_set_aside(self, volume: str) -> wire.Volume:
        return self._call(wire.Volume, "DELETE", f"/v1/volumes/{parse_volume_id(volume)}/set-aside")

    def explain(self, volume: str) -> wire.Explanation:
        path = f"/v1/volumes/{parse_volume_id(volume)}/explanation"
        return self._call(wire.Explanation, "GET", path)

    def instances(self, *, search: str | None = None) -> Iterator[wire.Mapping]:
        return self._items(wire.Page[wire.Mapping], "/v1/instances", search=search)

    def mounts(
        self,
        instance: str | None = None,
        *,
        state: str | None = None,
        fuller_than: float | None = None,
    ) -> Iterator[wire.Mount]:
        """What the agents last said of their mounts. `fuller_than` is in per cent."""
        return self._items(
            wire.Page[wire.Mount],
            "/v1/mounts",
            instance_id=instance and parse_instance_id(instance),
            state=state,
            fuller_than=fuller_than,
            limit=wire.MAX_PAGE,
        )

    def named(self, kind: str, name: str) -> list[wire.Named]:
        """What has this Name tag in EC2, 20 at most. `kind` is volume or instance."""
        return self._call(wire.Page[wire.Named], "GET", "/v1/names", kind=kind, name=name).items

    def attachments(self, *, state: str | None = None) -> Iterator[wire.Attachment]:
        return self._items(wire.Page[wire.Attachment], "/v1/attachments", state=state)

    def events(
        self,
        *,
        volume: str | None = None,
        instance: str | None = None,
        kind: str | Iterable[str] = (),
        since: datetime | None = None,
        after: int | None = None,
        newest_first: bool = False,
        wait: float = 0,
    ) -> Iterator[wire.Event]:
        """`kind` is one or several. `after` is an event's id. `wait` holds on for an event.

        A `since` with no time zone is local time, as elsewhere in Python.
        """
        return self._items(
            wire.Page[wire.Event],
            "/v1/events",
            volume_id=volume and parse_volume_id(volume),
            instance_id=instance and parse_instance_id(instance),
            kind=[kind] if isinstance(kind, str) else list(kind),
            since=since and since.astimezone(UTC).isoformat(),
            cursor=after,
            newest_first=newest_first or None,
            wait=wait,
        )

    def reconcile(self, instance: str | None = None) -> wire.Reconciliation:
        instance_id = instance and parse_instance_id(instance)
        return self._call(wire.Reconciliation, "POST", "/v1/reconcile", instance_id=instance_id)

    def status(self) -> wire.Status:
        return self._call(wire.Status, "GET", "/v1/status")

    def quarantined_letters(self, instance: str | None = None) -> Iterator[wire.QuarantinedLetter]:
        instance_id = instance and parse_instance_id(instance)
        page = wire.Page[wire.QuarantinedLetter]
        return self._items(page, "/v1/quarantine", instance_id=instance_id)

    def clear_quarantine(
        self, instance: str, letter: str | None = None
    ) -> list[wire.QuarantinedLetter]:
        """Returns the letters that were cleared: the one named, or all."""
        page, path = wire.Page[wire.QuarantinedLetter], f"{_instance(instance)}/quarantine"
        return self._call(page, "DELETE", path, letter=letter).items

    def pause(self, reason: str = "") -> wire.Pause:
        return self._call(wire.Pause, "PUT", "/v1/pause", {"reason": reason})

    def resume(self) -> wire.Pause:
        return self._call(wire.Pause, "DELETE", "/v1/pause")

    def report(
        self,
        instance: str,
        mounted: list[str],
        *,
        revision: int | None = None,
        filesystems: list[str] | None = None,
        mounts: Sequence[wire.ReportedMount] | None = None,
        disks: Sequence[str] | None = None,
        held: Sequence[wire.HeldDisk] | None = None,
    ) -> wire.ReportReply:
        """On `revision_mismatch`, read the revision from `get_report` and report again.

        Texts are shortened to fit the request. A service of 0.1.0 gets only the fields it knows.
        """
        body = {"mounted": mounted, "revision": revision, "filesystems": filesystems or []}
        more: dict[str, Any] = {} if disks is None else {"disks": list(disks)}
        if mounts is not None and self._answered_report != instance:
            more["supersede"] = True
        whole, path = fitted_report(body | more, mounts, held), f"{_instance(instance)}/report"
        self._answered_report = None
        try:
            reply = self._call(wire.ReportReply, "PUT", path, whole)
        except Error as error:
            if whole == body or "is not a field of this request" not in error.detail:
                raise
            reply = self._call(wire.ReportReply, "PUT", path, body)
        self._answered_report = instance
        return reply

    def get_report(self, instance: str) -> wire.Report:
        """Before the first report this is an empty one of revision 0."""
        return self._call(wire.Report, "GET", f"{_instance(instance)}/report")

    def grant_format(
        self,
        volume: str,
        instance: str,
        uuid: UUID | None = None,
        *,
        approve: bool = False,
        noise: bool = False,
        false_signature: bool = False,
    ) -> wire.FormatGrant:
        body = {"uuid": uuid and str(uuid), "approve": approve}
        found = {"noise": noise, "false_signature": false_signature}
        body |= {name: True for name in found if found[name]}  # 0.1.0 refuses these fields
        return self._call(wire.FormatGrant, "PUT", f"{_pair(volume, instance)}/format", body)

    def create_token(
        self,
        role: str,
        *,
        name: str | None = None,
        instance: str | None = None,
        expires_in: float | None = None,
    ) -> wire.NewToken:
        """For admins. `instance` is for the role agent, and `expires_in` is in seconds."""
        instance_id = instance and parse_instance_id(instance)
        body = {"role": role, "name": name, "instance_id": instance_id, "expires_in": expires_in}
        return self._call(wire.NewToken, "POST", "/v1/tokens", body)

    def tokens(self) -> Iterator[wire.Token]:
        return self._items(wire.Page[wire.Token], "/v1/tokens", limit=wire.MAX_PAGE)

    def revoke_token(self, id_or_name: str) -> list[wire.Token]:
        """Returns the tokens that were revoked: the one with that id, or all of that name."""
        if not re.fullmatch(wire.TOKEN_NAME, id_or_name):
            raise Error(Code.INVALID_REQUEST, "that is neither a token's id nor its name")
        path = f"/v1/tokens/{quote(id_or_name, safe='')}"
        return self._call(wire.Page[wire.Token], "DELETE", path).items

    def login(
        self, *, credential: str, date: str, session_token: str, signature: str
    ) -> wire.Login:
        """Trade the parts of a signed STS GetCallerIdentity for an agent token."""
        body = {
            "credential": credential,
            "date": date,
            "session_token": session_token,
            "signature": signature,
        }
        return self._send(wire.Login, "POST", "/v1/login", body, {}, token=None)


def _instance(instance: str) -> str:
    return f"/v1/instances/{parse_instance_id(instance)}"


def _pair(volume: str, instance: str) -> str:
    return f"{_instance(instance)}/attachments/{parse_volume_id(volume)}"


def _claim(name: str, instance: str) -> str:
    if not re.fullmatch(wire.CLAIM_NAME, name):
        detail = f"{quoted(name)} is not a claim name: use letters, digits, '.', '_' and '-'"
        raise Error(Code.INVALID_REQUEST, detail)
    return f"{_instance(instance)}/claims/{name}"
