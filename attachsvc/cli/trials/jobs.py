"""A trial of every call that jobs make, on two small volumes that it creates and deletes."""

from collections.abc import Callable

from attachsvc import wire
from attachsvc.cli.exits import ExitCode, Stop
from attachsvc.cli.jobs import run_job
from attachsvc.cli.text import pause_in_words
from attachsvc.cli.trials.attaching import AttachTrial, TrialStep
from attachsvc.client import Client
from attachsvc.common.errors import Code, Error
from attachsvc.common.tags import GROUP_TAG

_NAME = "attachsvc-selftest"


class JobTrial:
    def __init__(self, client: Client, instance: str, timeout: float) -> None:
        self._client, self.instance, self._timeout = client, instance, timeout
        self._zone, self._tags = "", {"Name": _NAME}
        self.volume = ""  # the first
        # What it has made and has yet to delete.
        self._volumes: list[AttachTrial] = []
        self._snapshots: list[str] = []

    def check_ready(self) -> None:
        try:
            next(self._client.tokens(), None)
        except Error as error:
            if error.code == Code.FORBIDDEN:
                error.detail = "--create needs an admin's token, to delete what it has made"
            raise
        mapping = self._client.mapping(self.instance, fresh=True)
        if mapping.instance_state not in ("running", "stopped"):
            raise Stop(ExitCode.FAILED, f"{self.instance} is {mapping.instance_state}")
        if mapping.free_slots is not None and mapping.free_slots < 2:
            raise Error(Code.INSTANCE_FULL, f"{self.instance} has no room for two more volumes")
        if (pause := self._client.status().pause).paused:
            raise Stop(ExitCode.FAILED, f"the service was {pause_in_words(pause)}")
        self._zone = mapping.zone
        self._tags |= {key: value for key, value in mapping.tags.items() if key == GROUP_TAG}

    def steps(self) -> list[TrialStep]:
        return [
            ("create", self._create),
            ("attach", self._attach_latest),
            ("snapshot", self._snapshot),
            ("grow", self._grow),
            ("create copy", lambda: self._create(self._snapshots[0])),
            ("attach copy", self._attach_latest),
            ("snapshot both", self._snapshot),
            ("detach", self._detach),
            ("delete", self._delete),
        ]

    def clean_up(self) -> str:
        try:
            for each in self._volumes:
                if each.attachment:
                    each.detach()
            self._delete()
        except (Error, Stop) as ending:
            left = ", ".join([*(each.volume for each in self._volumes), *self._snapshots])
            return f"Cleaning up did not finish: {ending.detail}. Delete what is left: {left}"
        return f"Cleaned up after the finished steps. All that it makes is named {_NAME}"

    def _create(self, snapshot: str | None = None) -> str:
        size = None if snapshot else 1
        job = self._run(
            self._client.create_volume,
            self._zone,
            size_gib=size,
            snapshot=snapshot,
            tags=self._tags,
        )
        assert job.volume_id is not None
        self.volume = self.volume or job.volume_id
        self._volumes.append(AttachTrial(self._client, job.volume_id, self.instance, self._timeout))
        return f"{job.volume_id}, " + (f"from {snapshot}" if snapshot else "1 GiB, encrypted")

    def _attach_latest(self) -> str:
        where = self._volumes[-1].attach()
        return f"{where}; {self._volumes[-1].check_attached()}"

    def _snapshot(self) -> str:
        ids = [each.volume for each in self._volumes]
        taken = self._run(self._client.create_snapshots, ids, tags={"Name": _NAME}).snapshot_ids
        self._snapshots += taken
        return ", ".join(taken)

    def _grow(self) -> str:
        self._run(self._client.change_volume, self.volume, size_gib=2)
        return "to 2 GiB"

    def _detach(self) -> str:
        for each in self._volumes:
            each.detach()
            each.check_detached()
        return "both volumes"

    def _delete(self) -> str:
        while self._volumes:
            self._run(self._client.delete_volume, self._volumes[-1].volume)
            self._volumes.pop()
        while self._snapshots:
            self._run(self._client.delete_snapshot, self._snapshots[-1])
            self._snapshots.pop()
        return "both volumes and their snapshots"

    def _run(self, method: Callable[..., wire.Job], target: object, **options: object) -> wire.Job:
        """Start a job with a method of the client. In a trial, too slow is a failure."""

        def start(wait: float) -> wire.Job:
            return method(target, reason="selftest", wait=wait, **options)

        try:
            return run_job(self._client, start, self._timeout)
        except Stop as stop:
            if stop.exit_code is ExitCode.STILL_GOING:
                stop.exit_code = ExitCode.FAILED
            if stop.job and stop.job.kind in ("create", "snapshot"):
                stop.detail += ", and then delete what it has made"
            raise
