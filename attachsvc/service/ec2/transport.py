"""The seam between the service and the network: one EC2 call out, its reply back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

# botocore's parser holds the GIL for a millisecond per instance, which would stall every request
# during a sweep. When these succeed, it is skipped and `replies` reads the XML.
LARGE_LISTINGS = ("DescribeInstances", "DescribeVolumes")
REFUSED_KEY = frozenset(
    (
        "AuthFailure",
        "ExpiredToken",
        "InvalidClientTokenId",
        "RequestExpired",
        "SignatureDoesNotMatch",
    )
)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes
    date: str | None = None  # the Date header
    fields: Mapping[str, Any] = field(default_factory=dict)  # as boto3 returns them, or its error's


class NoReply(Exception):
    """Nothing readable came back. `sent` is false only when the call surely never left."""

    def __init__(self, why: str, *, sent: bool) -> None:
        super().__init__(why)
        self.sent = sent


class Transport(Protocol):
    async def call(self, action: str, params: Mapping[str, Any]) -> Reply:
        """Make one attempt. `params` are boto3's keyword arguments for that action."""
