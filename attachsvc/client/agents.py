"""The client's calls that exist for agents: login, mount reports and the format grant."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from attachsvc import wire
from attachsvc.client import paths
from attachsvc.client.transport import BaseClient
from attachsvc.core.errors import Error
from attachsvc.wire.agents import fitted_report


class AgentCalls(BaseClient):
    _answered_report: str | None = None  # the instance, unless a report may be in flight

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
        whole, path = fitted_report(body | more, mounts, held), f"{paths.instance(instance)}/report"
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
        return self._call(wire.Report, "GET", f"{paths.instance(instance)}/report")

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
        return self._call(wire.FormatGrant, "PUT", f"{paths.pair(volume, instance)}/format", body)
