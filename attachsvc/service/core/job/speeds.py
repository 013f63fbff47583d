"""The speed that a volume keeps when its type is changed.

Left alone, EC2 gives it 3,000 IOPS and 125 MiB/s, whatever it had. So both are stated outright.
"""

from dataclasses import replace

from attachsvc.common.volume_types import needs_iops, takes_iops, takes_throughput
from attachsvc.service.core.calls import ModifyVolume
from attachsvc.service.core.observation import ObservedVolume

# What a general purpose volume has at no extra cost, and the most MiB/s that it can be given.
_FREE_IOPS, _FREE_THROUGHPUT, _MOST_THROUGHPUT = 3000, 125, 2000
_IOPS_PER_MIB = 4  # an SSD needs this many IOPS for each MiB/s, since one moves 256 KiB at most
_IOPS_PER_GIB = 50  # the most that every Provisioned IOPS type allows


def with_speed_kept(wanted: ModifyVolume, volume: ObservedVolume) -> ModifyVolume:
    """The change, with the volume's present speeds in place of those that it leaves out."""
    if wanted.type is None or wanted.type == volume.type or not takes_iops(wanted.type):
        return wanted
    throughput, iops = wanted.throughput or _throughput_of(volume), volume.iops or 0
    if needs_iops(wanted.type):
        size_gib = wanted.size_gib or volume.size_gib or 0
        iops = max(iops, min(throughput * _IOPS_PER_MIB, size_gib * _IOPS_PER_GIB))
        return replace(wanted, iops=wanted.iops or iops or None)
    throughput = min(throughput, _MOST_THROUGHPUT)
    iops = wanted.iops or max(iops, _FREE_IOPS, throughput * _IOPS_PER_MIB)
    kept = max(_FREE_THROUGHPUT, min(throughput, iops // _IOPS_PER_MIB))
    return replace(wanted, iops=iops, throughput=wanted.throughput or kept)


def _throughput_of(volume: ObservedVolume) -> int:
    """The MiB/s that it reaches, bursts included. EC2 shows that only where it can be set."""
    kind, iops, size_gib = volume.type or "", volume.iops or 0, volume.size_gib or 0
    if takes_throughput(kind):
        return volume.throughput or _FREE_THROUGHPUT
    if kind == "io1":  # beyond 500 MiB/s, each of its IOPS counts as 16 KiB
        return min(iops // _IOPS_PER_MIB, max(500, iops // 64))
    if needs_iops(kind):
        return iops // _IOPS_PER_MIB
    if kind == "gp2":
        return 250 if size_gib > 170 else _FREE_THROUGHPUT
    per_tib, most = {"st1": (250, 500), "sc1": (80, 250)}.get(kind, (0, 0))
    return min(per_tib * size_gib // 1024, most)
