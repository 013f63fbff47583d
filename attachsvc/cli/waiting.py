"""Send a request once, then follow it to its end, saying what it waits for.

It is never sent again: a second PUT would start a failed attach over, and a second DELETE could
hit a later attachment.
"""

import time
from collections.abc import Callable
from typing import Literal

from attachsvc import wire
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.output import spinner
from attachsvc.cli.text import span, waiting_for, whereabouts
from attachsvc.client import Client
from attachsvc.common.errors import Code, Error

Goal = Literal["attached", "detached"]
TEMPORARY_ERRORS = (Code.UNAVAILABLE, Code.TOO_MANY_REQUESTS)
POLL_SECONDS = 1.0  # seconds between updates of the spinner


def carry_out(
    client: Client, goal: Goal, send: Callable[[float], wire.Attachment], timeout: float
) -> wire.Attachment:
    """Send an attach or a detach, and follow it to its goal.

    `send` takes how long the service may wait to answer. Raises unless the goal was reached.
    """
    deadline, verb = time.monotonic() + timeout, goal.removesuffix("ed")
    try:
        with spinner(f"{verb}ing") as show:
            latest = send(min(timeout, POLL_SECONDS))
            if not latest.finished:
                # The opposite request may have overtaken ours already. `follow` reports that.
                latest = _follow(
                    client, latest.model_copy(update={"desired": goal}), deadline, show
                )
    except KeyboardInterrupt:
        message = f"stopped waiting; the {verb} goes on in the service, if it was accepted"
        raise Stop(ExitCode.INTERRUPTED, message) from None
    if not latest.finished:
        message = (
            f"{latest.volume_id} is still {whereabouts(latest)}; the work goes on, "
            f"see `attachsvc explain {latest.volume_id}`"
        )
        raise Stop(ExitCode.STILL_GOING, message, attachment=latest)
    return latest


def _follow(
    client: Client, latest: wire.Attachment, deadline: float, show: Callable[[str], None]
) -> wire.Attachment:
    started, lost = time.monotonic() - POLL_SECONDS, None
    while not latest.finished and (left := deadline - time.monotonic()) > 0:
        doing = (
            f"waiting for the service: {lost}" if lost else f"{latest.state}: {waiting_for(latest)}"
        )
        show(f"{doing} ({span(time.monotonic() - started)})")
        try:
            latest, lost = client.follow(latest, timeout=min(left, POLL_SECONDS)), None
        except Error as error:
            if error.code not in TEMPORARY_ERRORS:
                raise
            lost = error  # The request is in the database and outlives a restart.
            time.sleep(min(left, POLL_SECONDS))
    if lost:
        message = (
            f"{lost}; the request was accepted and goes on, "
            f"see `attachsvc explain {latest.volume_id}`"
        )
        raise Stop(ExitCode.UNREACHABLE, message, attachment=latest)
    return latest
