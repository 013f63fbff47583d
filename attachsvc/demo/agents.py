"""Simulated agents. They attach and report through the real API, and mount nothing."""

from dataclasses import dataclass

from attachsvc import wire
from attachsvc.client import Client

_GIB = 2**30
_NO_FILESYSTEM = 'it has no filesystem; if it is meant to be new, set `format = "if-blank"`'


@dataclass(frozen=True, slots=True)
class SimulatedMount:
    volume: str  # its name
    size_gib: int
    path: str
    used_gib: float | None  # None if it fails to mount


@dataclass(frozen=True, slots=True)
class SimulatedAgent:
    instance: str  # its name
    workload: str
    condition: str
    mounts: tuple[SimulatedMount, ...]

    def attach(self, client: Client, ids: dict[str, str]) -> None:
        for each in self.mounts:
            client.attach(ids[each.volume], ids[self.instance])

    def report(self, client: Client, ids: dict[str, str]) -> None:
        """Report the mounts that are still attached, each at its volume's present size."""
        devices = client.mapping(ids[self.instance]).devices
        attached = {each.volume_id for each in devices if each.state == "attached"}
        sizes = {each.volume_id: each.size_gib for each in client.volumes()}
        mounts = [
            self._reported(each, volume_id, sizes.get(volume_id) or each.size_gib)
            for each in self.mounts
            if (volume_id := ids[each.volume]) in attached
        ]
        mounted = [each.volume_id for each in mounts if each.volume_id and each.state == "mounted"]
        client.report(ids[self.instance], mounted, mounts=mounts)

    def _reported(self, mount: SimulatedMount, volume_id: str, size_gib: int) -> wire.ReportedMount:
        used = mount.used_gib
        return wire.ReportedMount(
            workload=f"{self.workload} (simulated)",
            path=mount.path,
            volume_id=volume_id,
            state="failed" if used is None else "mounted",
            reason=f"simulated: {_NO_FILESYSTEM}" if used is None else "",
            size_bytes=None if used is None else size_gib * _GIB,
            used_bytes=None if used is None else int(used * _GIB),
        )


AGENTS = (
    SimulatedAgent(
        "simulated-orders",
        "postgres",
        "healthy",
        (
            SimulatedMount("orders-data", 500, "/srv/postgres", 210),
            SimulatedMount("orders-wal", 50, "/srv/postgres-wal", 6),
        ),
    ),
    SimulatedAgent(
        "simulated-broker",
        "kafka",
        "nearly full",
        (SimulatedMount("broker-log", 200, "/srv/kafka", 190),),
    ),
    SimulatedAgent(
        "simulated-runner",
        "ci",
        "failed",
        (SimulatedMount("build-cache", 100, "/srv/cache", None),),
    ),
)
