"""Gives the agent a client that always has the right token: a configured one, or a login's.

There is no background thread. A token is renewed by the first request that finds it due, and the
agent sends a report every minute.
"""

import contextlib
import os
import random
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import structlog

from attachsvc import wire
from attachsvc.agent.identity.imds import Imds
from attachsvc.client import Client
from attachsvc.client.transport import M
from attachsvc.common.errors import Code, Error, SetupError
from attachsvc.common.login import host_of, sign, target_of
from attachsvc.settings import ClientSettings
from attachsvc.wire.common import Request

_RENEW_BETWEEN = (0.4, 0.6)  # of a token's life, so that a fleet that started together spreads out
_MAX_PAUSE = 30  # seconds between failed logins

log = structlog.get_logger()


def connect(settings: ClientSettings) -> Client:
    """Make the agent's client. A bad token file or endpoint is a `SetupError`."""
    if settings.token or settings.token_file:
        return Client(settings.url, token=_configured(settings), ca_file=settings.ca_file)
    if settings.audience:
        return _LoginClient(settings, settings.audience)
    return Client(settings.url, ca_file=settings.ca_file)


def _configured(settings: ClientSettings) -> Callable[[], str | None]:
    token = settings.read_token()

    def read() -> str | None:
        nonlocal token
        with contextlib.suppress(SetupError):  # a file that is being replaced is briefly empty
            token = settings.read_token()
        return token

    return read


class Session:
    """A login's token, kept fresh. One thread logs in; the others wait only if they have none."""

    def __init__(
        self, log_in: Callable[[], wire.Login], now: Callable[[], float] = time.monotonic
    ) -> None:
        self._log_in = log_in
        self._now = now
        self._lock = threading.Lock()
        self._token: str | None = None
        self._due = self._expires = float("-inf")
        self._pause = 0.5
        self._failure = Error(Code.UNAUTHENTICATED, "not logged in yet")

    def token(self) -> str:
        held = self._usable()
        if held and self._now() < self._due:
            return held
        if self._lock.acquire(blocking=held is None):
            try:
                if self._now() >= self._due:
                    self._renew()
                held = self._usable()
            finally:
                self._lock.release()
        if held is None:  # a new error each time: one raised again and again grows its traceback
            failure = self._failure
            raise Error(failure.code, failure.detail, retry_after=failure.retry_after)
        return held

    def discard(self, token: str) -> None:
        """Drop a token that the service refused: it was revoked, or the database was lost."""
        with self._lock:
            if self._token == token:
                self._token, self._due = None, float("-inf")

    def _usable(self) -> str | None:
        return self._token if self._now() < self._expires else None

    def _renew(self) -> None:
        try:
            login = self._log_in()
        except Error as error:
            self._failure, self._pause = error, min(self._pause * 2, _MAX_PAUSE)
            asked = min(error.retry_after or 0, _MAX_PAUSE)
            self._due = self._now() + asked + self._pause * random.uniform(0.5, 1)
            log.warning("login failed", cause=error.detail, has_token=bool(self._usable()))
            return
        life = max(login.expires_at.timestamp() - time.time(), 60)
        self._token, self._pause = login.token, 0.5
        self._expires = self._now() + life
        self._due = self._now() + life * random.uniform(*_RENEW_BETWEEN)
        log.info("logged in", instance_id=login.instance_id)


class _LoginClient(Client):
    def __init__(self, settings: ClientSettings, audience: str) -> None:
        self._audience = audience
        self._with_profile = settings.login_with == "profile"
        self._sts_endpoint = (
            settings.sts_endpoint
            or os.environ.get("AWS_ENDPOINT_URL_STS")
            or os.environ.get("AWS_ENDPOINT_URL")
        )
        if self._sts_endpoint:
            host_of(self._sts_endpoint)
        self._session = Session(self._log_in)
        super().__init__(settings.url, token=self._session.token, ca_file=settings.ca_file)

    def _log_in(self) -> wire.Login:
        imds = Imds()
        region = imds.region()
        endpoint = self._sts_endpoint or f"https://sts.{region}.{imds.domain()}"
        keys = imds.profile_credentials() if self._with_profile else imds.identity_credentials()
        proof = sign(keys, target_of(endpoint, region, self._audience), time.time())
        return self.login(**asdict(proof))

    def _send(
        self,
        model: type[M],
        method: str,
        path: str,
        body: Request | None,
        query: dict[str, Any],
        token: str | None,
    ) -> M:
        try:
            return super()._send(model, method, path, body, query, token)
        except Error as error:
            if token is None or error.code != Code.UNAUTHENTICATED:
                raise
            self._session.discard(token)
        # A refused request changed nothing, so it is safe to send again.
        return super()._send(model, method, path, body, query, self._session.token())
