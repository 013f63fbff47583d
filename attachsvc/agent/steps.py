"""The steps that a plan is made of. No two steps that share a lane run at the same time."""

from dataclasses import dataclass

from attachsvc.agent.disks import Disk
from attachsvc.agent.mount_table import Entry
from attachsvc.agent.workload_file import Claim, Mount
from attachsvc.wire import Attachment


@dataclass(frozen=True)
class Step:
    @property
    def lanes(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def key(self) -> str:
        """What failures are counted by."""
        return " ".join((type(self).__name__, *self.lanes))


@dataclass(frozen=True)
class _DiskStep(Step):
    volume: str

    @property
    def lanes(self) -> tuple[str, ...]:
        return (f"disk:{self.volume}",)


@dataclass(frozen=True)
class _BindStep(_DiskStep):
    path: str

    @property
    def lanes(self) -> tuple[str, ...]:
        return (f"disk:{self.volume}", self.path)


@dataclass(frozen=True)
class _PathStep(Step):
    path: str

    @property
    def lanes(self) -> tuple[str, ...]:
        return (self.path,)


@dataclass(frozen=True)
class Remember(_DiskStep):
    paths: dict[str, str]


@dataclass(frozen=True)
class Probe(_DiskStep):
    disk: Disk


@dataclass(frozen=True)
class Format(_DiskStep):
    disk: Disk
    filesystem: str
    attachment: Attachment


@dataclass(frozen=True)
class Stage(_DiskStep):
    disk: Disk
    filesystem: str
    uuid: str | None
    options: tuple[str, ...]


@dataclass(frozen=True)
class Grow(_DiskStep):
    disk: Disk
    staging: Entry


@dataclass(frozen=True)
class ProveFree(_DiskStep):
    disks: tuple[Disk, ...]


@dataclass(frozen=True)
class Bind(_BindStep):
    staging: Entry
    mount: Mount


@dataclass(frozen=True)
class SetFlags(_BindStep):
    entry: Entry
    flags: frozenset[str]


@dataclass(frozen=True)
class Unmount(_BindStep):
    entry: Entry
    pulled: bool = False


@dataclass(frozen=True)
class ForgetPath(_BindStep):
    pass


@dataclass(frozen=True)
class Seal(_PathStep):
    workload: str
    bare: bool


@dataclass(frozen=True)
class Unseal(_PathStep):
    pass


@dataclass(frozen=True)
class Report(Step):
    mounted: tuple[str, ...]
    filesystems: tuple[str, ...]

    @property
    def lanes(self) -> tuple[str, ...]:
        return ("report",)


@dataclass(frozen=True)
class Attach(Step):
    volume: str | None
    claim: Claim | None
    takeover: bool
    following: Attachment | None = None

    @property
    def lanes(self) -> tuple[str, ...]:
        names = (self.volume, self.claim.name if self.claim else None)
        return tuple(f"service:{name}" for name in names if name)


@dataclass(frozen=True)
class Detach(Step):
    volume: str
    disks: tuple[Disk, ...]
    following: Attachment | None = None

    @property
    def lanes(self) -> tuple[str, ...]:
        return (f"service:{self.volume}",)


@dataclass(frozen=True)
class EndClaim(Step):
    name: str

    @property
    def lanes(self) -> tuple[str, ...]:
        return (f"service:{self.name}",)
