"""The transport that really talks to EC2: boto3 finds the endpoint and credentials, and signs."""

import asyncio
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
from botocore import exceptions, xform_name
from botocore.config import Config

from attachsvc.core.errors import SetupError
from attachsvc.ec2.transport import NoReply, Reply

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
_NEVER_SENT = (
    exceptions.EndpointConnectionError,
    exceptions.ConnectTimeoutError,
    exceptions.ProxyConnectionError,
    exceptions.NoCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ParamValidationError,
)


class _Replied(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class BotoTransport:
    def __init__(self, session: boto3.Session | None = None) -> None:
        """Raises SetupError if there is no region or there are no credentials."""
        try:
            session = session or boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
            if not session.region_name:
                raise SetupError("no AWS region is set; set AWS_REGION, for example to us-east-1")
            if session.get_credentials() is None:
                raise SetupError(
                    "no AWS credentials were found; give the instance a role, or set AWS_PROFILE, "
                    "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                )
            self._client = session.client("ec2", config=_CONFIG)
        except (exceptions.BotoCoreError, exceptions.ClientError, ValueError) as error:
            raise SetupError(f"the AWS configuration cannot be used: {error}") from None
        self.region: str = session.region_name
        self._client.meta.events.register("before-parse.ec2", _keep_raw_reply)
        self._threads = ThreadPoolExecutor(_THREADS, "ec2")

    async def call(self, action: str, params: Mapping[str, Any]) -> Reply:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._call, action, params)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _call(self, action: str, params: Mapping[str, Any]) -> Reply:
        try:
            getattr(self._client, xform_name(action))(**params)
        except _Replied as replied:
            return replied.reply
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise NoReply(str(error), sent=not isinstance(error, _NEVER_SENT)) from None
        raise AssertionError("botocore parsed a reply without announcing it")


def _keep_raw_reply(response_dict: dict[str, Any], **_: Any) -> None:
    """Leave botocore before its parser, which holds the GIL for a millisecond per instance."""
    date = response_dict["headers"].get("Date")
    raise _Replied(Reply(response_dict["status_code"], response_dict["body"], date))
