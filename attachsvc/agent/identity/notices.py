"""What the metadata service says is about to happen to this instance."""

import contextlib
import json

from attachsvc.agent.identity.imds import Imds
from attachsvc.common.errors import Error

_LIFECYCLE, _SPOT = "autoscaling/target-lifecycle-state", "spot/instance-action"
# Hibernation begins at once, and the instance comes back with its programs running.
_SPOT_ACTIONS = {"terminate": "terminated", "stop": "stopped"}


class Notices:
    """Reads the notices. An item that cannot be read stays as it was last seen."""

    def __init__(self, imds: Imds) -> None:
        self._imds = imds
        self._seen: dict[str, str | None] = {}

    def __call__(self) -> str | None:
        """The notice that stands, in words, if one does."""
        for path, words in ((_SPOT, _of_spot), (_LIFECYCLE, _of_lifecycle)):
            with contextlib.suppress(Error, ValueError):
                text = self._imds.watched(path)
                self._seen[path] = None if text is None else words(text)
        return next(filter(None, self._seen.values()), None)


def _of_lifecycle(state: str) -> str | None:
    if state.startswith("Warmed:"):
        return "the instance is going into a warm pool"
    return "the instance is about to be terminated" if state == "Terminated" else None


def _of_spot(text: str) -> str | None:
    try:
        what = _SPOT_ACTIONS.get(json.loads(text)["action"])
    except (KeyError, TypeError, RecursionError):
        raise ValueError("not a Spot notice") from None
    return what and f"the Spot instance is about to be {what}"
