"""A trial of an attach and a detach, on a volume that nobody needs."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from attachsvc import wire
from attachsvc.cli.checks import check_can_attach, holders_of, location_of
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.output import spinner
from attachsvc.cli.text import span, whereabouts
from attachsvc.cli.waiting import Goal, carry_out
from attachsvc.client import Client
from attachsvc.common.errors import Code, Error

TrialStep = tuple[str, Callable[[], str]]  # its name, and what does it and describes the outcome
_LONGEST_LAG = 30  # seconds for which a check gives EC2's reads to catch up
_SETTLING = "confirmed no sooner than settle_time after the attach; a lone detach can be quicker"


@dataclass
class AttachTrial:
    client: Client
    volume: str
    instance: str
    timeout: float
    attachment: wire.Attachment | None = None  # ours, as last seen
    refused: bool = False

    def steps(self) -> list[TrialStep]:
        return [
            ("attach", self.attach),
            ("check attached", self.check_attached),
            ("detach", self.detach),
            ("check detached", self.check_detached),
        ]

    def check_ready(self) -> None:
        volume, mapping = self._read()
        # Either read may lag, and an attach would adopt a volume that is in use here.
        if holders_of(volume) or self._entries(mapping) or volume.state == "in-use":
            where = location_of(volume) if holders_of(volume) else f"{self.volume} is in use"
            raise Error(Code.VOLUME_IN_USE, f"{where}; selftest needs a spare volume")
        check_can_attach(self.client, volume, mapping)

    def clean_up(self) -> str:
        if self.refused:
            return "Nothing was changed"
        try:
            self.detach()
        except (Error, Stop) as ending:
            command = f"attachsvc detach {self.volume} {self.instance}"
            return f"Cleaning up did not finish: {ending.detail}. Make sure with `{command}`"
        return f"Cleaned up: {self.volume} is detached from {self.instance}"

    def attach(self) -> str:
        self.attachment = self._finish("attached", self._send_attach)
        return f"at {self.attachment.device}"

    def _send_attach(self, wait: float) -> wire.Attachment:
        try:
            self.attachment = self.client.attach(self.volume, self.instance, wait=wait)
        except Error as error:
            self.refused = error.code != Code.UNAVAILABLE
            raise
        return self.attachment

    def detach(self) -> str:
        def send(wait: float) -> wire.Attachment:
            generation = self.attachment.generation if self.attachment else None
            return self.client.detach(
                self.volume, self.instance, generation=generation, reason="selftest", wait=wait
            )

        self._finish("detached", send)
        return _SETTLING

    def _finish(self, goal: Goal, send: Callable[[float], wire.Attachment]) -> wire.Attachment:
        """Send the request and follow it to its goal. In a trial, too slow is a failure."""
        try:
            return carry_out(self.client, goal, send, self.timeout)
        except Stop as stop:
            if stop.exit_code is not ExitCode.STILL_GOING or stop.attachment is None:
                raise
            message = f"after {span(self.timeout)} it is still {whereabouts(stop.attachment)}"
            raise Stop(ExitCode.FAILED, message) from None

    def check_attached(self) -> str:
        self._expect([("attached", self.attachment.device if self.attachment else None)])
        return "the instance's mapping and the volume both show it"

    def check_detached(self) -> str:
        self._expect([])
        return "neither shows it any more"

    def _expect(self, wanted: list[tuple[str, str | None]]) -> None:
        deadline = time.monotonic() + min(self.timeout, _LONGEST_LAG)
        with spinner("reading the instance and the volume from EC2"):
            while disagreement := self._disagreement(wanted):
                if time.monotonic() > deadline:
                    raise Stop(ExitCode.FAILED, disagreement)
                time.sleep(0.5)

    def _disagreement(self, wanted: list[tuple[str, str | None]]) -> str | None:
        volume, mapping = self._read()
        if [(each.state, each.device) for each in holders_of(volume)] != wanted:
            return location_of(volume)
        if (entries := self._entries(mapping)) != wanted:
            shown = ", ".join(f"{state} at {device}" for state, device in entries) or "absent"
            return f"the mapping of {self.instance} shows {self.volume} as {shown}"
        return None

    def _read(self) -> tuple[wire.Volume, wire.Mapping]:
        return self.client.volume(self.volume), self.client.mapping(self.instance, fresh=True)

    def _entries(self, mapping: wire.Mapping) -> list[tuple[str, str | None]]:
        ours = (each for each in mapping.devices if each.volume_id == self.volume)
        return [(each.state, each.device) for each in ours]
