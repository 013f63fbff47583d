"""Which speeds can be set on each type of volume.

AWS keeps adding types, so this lists only the exceptions. EC2 judges every other type, and all
limits.
"""

VOLUME_TYPE = r"^[a-z][a-z0-9]{1,15}$"


def takes_iops(volume_type: str) -> bool:
    """Whether its IOPS can be set. EC2 also shows those of a gp2, which follow from its size."""
    return volume_type not in ("gp2", "standard") and not volume_type.startswith(("st", "sc"))


def needs_iops(volume_type: str) -> bool:
    """Whether it is a Provisioned IOPS type, whose throughput follows from its IOPS."""
    return volume_type.startswith("io")


def takes_throughput(volume_type: str) -> bool:
    return takes_iops(volume_type) and not needs_iops(volume_type)
