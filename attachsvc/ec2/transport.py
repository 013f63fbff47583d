"""The seam between the service and the network: one EC2 call out, its raw reply back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes
    date: str | None = None  # the Date header


class NoReply(Exception):
    """`sent` is false only when the call surely never left this machine."""

    def __init__(self, why: str, *, sent: bool) -> None:
        super().__init__(why)
        self.sent = sent


class Transport(Protocol):
    async def call(self, action: str, params: Mapping[str, Any]) -> Reply:
        """Make one attempt. `params` are boto3's keyword arguments for that action."""
