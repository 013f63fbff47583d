"""The kernel's own reason for refusing a mount. mount(8) gets only an error number."""

import contextlib
import os
from collections.abc import Iterator

from attachsvc.agent.host.commands import HostError

_MOST_READ, _MOST_QUOTED = 1000, 3  # messages
_NOTICE = 5  # warnings and errors have lower levels


@contextlib.contextmanager
def explained_by_kernel(what: str, device: str, filesystem: str) -> Iterator[None]:
    """Reword a HostError with what the kernel has logged about the device meanwhile, if it has."""
    with contextlib.ExitStack() as stack:
        log = None
        with contextlib.suppress(OSError):  # a container may not read it
            log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, log)
            os.lseek(log, 0, os.SEEK_END)
        try:
            yield
        except HostError as error:
            # A complaint about an option names the driver and not the device.
            drivers = (f"{filesystem}: ", "XFS: " if filesystem == "xfs" else "EXT4-fs: ")
            messages = [] if log is None else list(_warnings(log))
            said = [each for each in messages if f"({device})" in each or each.startswith(drivers)]
            if not said:
                raise
            detail = f"{what}: {'; '.join(said[:_MOST_QUOTED])[:400]}"
            raise HostError(detail, damaged=error.damaged) from None


def _warnings(log: int) -> Iterator[str]:
    with contextlib.suppress(OSError):  # there are no more
        for _message in range(_MOST_READ):
            head, _, text = os.read(log, 8192).decode(errors="replace").partition(";")
            if head and int(head.partition(",")[0]) < _NOTICE:
                yield text.partition("\n")[0]
