"""Where the agent finds things."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Folders:
    workloads: Path
    state: Path
    sysfs: Path
    dev: Path

    def __post_init__(self) -> None:
        # The mount table spells paths without symbolic links.
        object.__setattr__(self, "state", Path(os.path.realpath(self.state)))
        object.__setattr__(self, "dev", self.dev.absolute())

    @property
    def volumes(self) -> Path:
        return self.state / "volumes"

    @property
    def records(self) -> Path:
        return self.state / "records"

    @property
    def docker_records(self) -> Path:
        return self.state / "docker-records"

    @property
    def docker_mounts(self) -> Path:
        return self.state / "docker-mounts"

    @property
    def drain_marker(self) -> Path:
        return self.state / "drained"

    @property
    def spare_marker(self) -> Path:
        """Renamed to make the drain marker, since a full disk has no room for a new file."""
        return self.state / "not-drained"

    @property
    def status_file(self) -> Path:
        return self.state / "status.json"

    @property
    def lock_file(self) -> Path:
        return self.state / "lock"

    def staging(self, volume: str) -> str:
        return f"{self.volumes}/{volume}"
