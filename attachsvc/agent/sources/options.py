"""Mount options as people paste them from fstab, sorted by what they apply to."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from attachsvc.agent.model.mounts import ATIME_FLAGS, MOUNT_FLAGS, is_rescue
from attachsvc.common.errors import quoted

_MOST = 64
# These say when to mount at boot, and who may, which means nothing to the agent.
_IGNORED = re.compile(r"defaults|nofail|(no)?auto|_netdev|(no)?bootwait|nousers?|comment|[xX]-.*")
# mount(8) acts on these itself, and would do something other than mount the disk.
_NOT_FOR_THE_KERNEL = re.compile(
    r"r?bind|move|remount|loop|offset|sizelimit|encryption|u?helper|"
    r"r?(shared|slave|private|unbindable)|[xX]-mount\.(?!mkdir).*|verity\..*"
)
_IMPLIES = {
    "user": ("noexec", "nosuid", "nodev"),
    "users": ("noexec", "nosuid", "nodev"),
    "owner": ("nosuid", "nodev"),
    "group": ("nosuid", "nodev"),
}
_UNDOES = {
    "rw": "ro",
    "norelatime": "relatime",
    "nostrictatime": "strictatime",
    **{flag.removeprefix("no"): flag for flag in MOUNT_FLAGS if flag.startswith("no")},
}


@dataclass(frozen=True, slots=True)
class Options:
    flags: frozenset[str] = frozenset({"relatime"})  # of one mount, without "ro"
    of_filesystem: tuple[str, ...] = ()
    read_only: bool | None = None  # None if they hold no option that says


def parse_options(given: Iterable[str]) -> Options:
    """Sort mount options into a path's flags and the volume's options.

    As in fstab, a later option undoes an earlier one. Raises ValueError.
    """
    named = list(_split(given))
    if len(named) > _MOST:
        raise ValueError(f"there are more than {_MOST}")
    options: dict[str, None] = {}
    for option in named:
        if option in _UNDOES:
            options.pop(_UNDOES[option], None)
        elif not _IGNORED.fullmatch(option.partition("=")[0]):
            options |= dict.fromkeys(_IMPLIES.get(option, [option]))
    if len(atime := sorted(options.keys() & ATIME_FLAGS)) > 1:
        raise ValueError(f"{' and '.join(atime)} exclude each other")
    read_only = "ro" in options if {"ro", "rw"} & set(named) else None
    return Options(
        flags=frozenset(options.keys() & MOUNT_FLAGS).union(atime or ["relatime"]),
        of_filesystem=tuple(each for each in options if each not in MOUNT_FLAGS | {"ro"}),
        read_only=True if is_rescue(options) else read_only,
    )


def _split(given: Iterable[str]) -> Iterator[str]:
    # Commas separate options, except within quotes, which SELinux contexts need.
    pieces = (piece for each in given for piece in re.findall(r'(?:[^,"]|"[^"]*"|")+', each))
    for option in filter(None, map(str.strip, pieces)):
        if re.search(r"\s", re.sub(r'"[^"]*"', "", option)):
            raise ValueError(f"{quoted(option)} holds a space; give only fstab's fourth column")
        if option.count('"') % 2 or _NOT_FOR_THE_KERNEL.fullmatch(option.partition("=")[0]):
            raise ValueError(f"{quoted(option)} is not an option of a filesystem; leave it out")
        yield option
