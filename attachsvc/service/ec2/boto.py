"""The transport that really talks to EC2: botocore finds the endpoint and credentials, and signs.

Whether a failed call may have reached EC2 is not looked up in a list of exceptions. A hook notes
the moment at which botocore turns to the network. Whatever is raised before it was never sent.
Whatever is raised after it may have been, unless its cause is that no connection was made.
"""

import asyncio
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from botocore import exceptions, xform_name
from botocore.config import Config

from attachsvc.service.ec2.credentials import ReloadingClient
from attachsvc.service.ec2.transport import LARGE_LISTINGS, REFUSED_KEY, NoReply, Reply

LONGEST_CALL = 30.0  # botocore has no limit for a credential_process, or for a reply that trickles
LONGEST_PREPARATION = 3.0  # after that, the checks that allowed a change are too old to send it
_THREADS = 64
_CONFIG = Config(
    # AttachVolume and DetachVolume have no idempotency token, so only the planner may repeat one.
    retries={"total_max_attempts": 1},
    connect_timeout=3,
    read_timeout=10,
    max_pool_connections=_THREADS,
    tcp_keepalive=True,
    user_agent_extra="attachsvc",
)
# ProxyConnectionError and SSLError are not among these: both also come after a request went out.
_NEVER_CONNECTED = (
    exceptions.EndpointConnectionError,
    exceptions.ConnectTimeoutError,
    ConnectionRefusedError,
    socket.gaierror,
    ssl.SSLCertVerificationError,
)


@dataclass(slots=True)
class _Attempt:
    send_by: float  # on the monotonic clock
    sending: bool = False
    status: int | None = None
    body: bytes = b""


class BotoTransport:
    def __init__(self) -> None:
        """Set up the EC2 client. Raises SetupError if there is no region or no credentials."""
        self._client = ReloadingClient(
            _CONFIG, {"before-send.ec2": self._before_send, "before-parse.ec2": self._before_parse}
        )
        self.region = self._client.region
        self._threads = ThreadPoolExecutor(_THREADS, "ec2")
        self._this_thread = threading.local()

    @property
    def credentials_source(self) -> str:
        return self._client.source

    async def call(self, action: str, params: Mapping[str, Any]) -> Reply:
        harmless = action.startswith("Describe") or params.get("DryRun")
        attempt = _Attempt(time.monotonic() + (LONGEST_CALL if harmless else LONGEST_PREPARATION))
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(LONGEST_CALL):
                return await loop.run_in_executor(
                    self._threads, self._call, action, params, attempt
                )
        except TimeoutError:
            missing = "no whole reply" if attempt.sending else "the service got no credentials"
            raise NoReply(f"{missing} within {LONGEST_CALL:.0f} s", sent=attempt.sending) from None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _call(self, action: str, params: Mapping[str, Any], attempt: _Attempt) -> Reply:
        self._this_thread.attempt = attempt
        try:
            fields = getattr(self._client.current(), xform_name(action))(**params)
        except Exception as error:  # credential providers raise much besides BotoCoreError
            # Before the call is sent, a ClientError is STS's refusal to give credentials.
            if not (attempt.sending and isinstance(error, exceptions.ClientError)):
                raise self._failure(error, attempt) from None
            fields = error.response
            if fields.get("Error", {}).get("Code") in REFUSED_KEY:
                self._client.suspect()
                said = fields["Error"].get("Message") or ""
                fields["Error"]["Message"] = f"{said} (credentials from {self._client.source})"
        metadata = fields["ResponseMetadata"]
        date = metadata["HTTPHeaders"].get("date")
        return Reply(metadata["HTTPStatusCode"], attempt.body, date, fields)

    def _failure(self, error: Exception, attempt: _Attempt) -> NoReply:
        if attempt.status is not None:
            return NoReply(f"HTTP {attempt.status}, and not a reply of EC2's", sent=True)
        if attempt.sending:
            return NoReply(str(error), sent=not _never_connected(error))
        self._client.suspect()
        return NoReply(f"the service could not sign the call: {error}", sent=False)

    def _before_send(self, **_: Any) -> None:
        attempt: _Attempt = self._this_thread.attempt
        if time.monotonic() > attempt.send_by:
            raise TimeoutError("getting credentials, or a free thread, took too long")
        attempt.sending = True

    def _before_parse(self, operation_model: Any, response_dict: dict[str, Any], **_: Any) -> None:
        attempt: _Attempt = self._this_thread.attempt
        attempt.status, attempt.body = response_dict["status_code"], response_dict["body"]
        if attempt.status == 200 and operation_model.name in LARGE_LISTINGS:
            response_dict["body"] = b"<empty/>"  # what botocore's parser gets instead


def _never_connected(error: BaseException | None) -> bool:
    while error and not isinstance(error, _NEVER_CONNECTED):
        error = error.__cause__ or error.__context__
    return error is not None
