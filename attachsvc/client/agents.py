"""The client's calls that exist for agents: login, mount reports, requests and the format grant."""

from collections.abc import Sequence
from uuid import UUID

from attachsvc import wire
from attachsvc.client import paths
from attachsvc.client.transport import BaseClient
from attachsvc.wire.agents import fitted_report
from attachsvc.wire.mistakes import checked


class AgentCalls(BaseClient):
    _answered_report: str | None = None  # the instance, unless a report may be in flight

    def login(
        self, *, credential: str, date: str, session_token: str, signature: str
    ) -> wire.Login:
        """Trade the parts of a signed STS GetCallerIdentity for an agent token."""
        body = checked(
            wire.LoginRequest,
            credential=credential,
            date=date,
            session_token=session_token,
            signature=signature,
        )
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
        notice: str | None = None,
        answers: Sequence[wire.AgentAnswer] | None = None,
    ) -> wire.ReportReply:
        """Say what the instance has mounted. Texts are shortened to fit the request.

        On `revision_mismatch`, read the revision from `get_report` and report again.
        """
        body = checked(
            wire.ReportRequest,
            mounted=mounted,
            revision=revision,
            filesystems=filesystems or [],
            disks=disks,
            notice=notice,
            answers=answers,
            supersede=mounts is not None and self._answered_report != instance,
        )
        path = f"{paths.instance(instance)}/report"
        self._answered_report = None
        reply = self._call(wire.ReportReply, "PUT", path, fitted_report(body, mounts, held))
        self._answered_report = instance
        return reply

    def get_report(self, instance: str) -> wire.Report:
        """The instance's last report. Before the first, it is an empty one of revision 0."""
        return self._call(wire.Report, "GET", f"{paths.instance(instance)}/report")

    def requests(
        self, instance: str, *, seen: str | None = None, wait: float = 0
    ) -> wire.AgentRequests:
        """What the service asks of the instance's agent. It waits while the version is `seen`."""
        path = f"{paths.instance(instance)}/requests"
        return self._call(wire.AgentRequests, "GET", path, seen=seen, wait=wait)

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
        """Ask to format the volume with this UUID or, as an admin, `approve` of its formatting."""
        body = checked(
            wire.FormatRequest,
            uuid=uuid,
            approve=approve,
            noise=noise,
            false_signature=false_signature,
        )
        return self._call(wire.FormatGrant, "PUT", f"{paths.pair(volume, instance)}/format", body)
