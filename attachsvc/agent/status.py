"""How things stand, for the commands that run beside the agent.

Whether something is mounted is always read afresh from the kernel. Only the reasons why not come
from the file that the agent leaves, which may be from before a reboot.
"""

import dataclasses
import json
from dataclasses import dataclass

from pydantic import TypeAdapter

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.commands import cause_of
from attachsvc.agent.perform.leftovers import Leftover, find_leftovers
from attachsvc.agent.perform.survey import survey
from attachsvc.agent.plan.facts import HostFacts
from attachsvc.agent.plan.planner import plan
from attachsvc.agent.plan.progress import MountState, StatusLine
from attachsvc.agent.sources.workload_folder import read_wanted
from attachsvc.agent.state.ledger import Ledger
from attachsvc.agent.state.lock import is_running
from attachsvc.agent.state.record_files import write_atomically
from attachsvc.core.errors import SetupError


@dataclass(frozen=True, slots=True)
class Status:
    mounts: tuple[StatusLine, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    drained: bool = False
    service_problem: str | None = None
    running: bool | None = None
    delete_on_termination: tuple[str, ...] = ()  # volumes that would go with this instance

    @property
    def as_asked(self) -> bool:
        return all(line.state in (MountState.MOUNTED, MountState.DRAINED) for line in self.mounts)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)


_ADAPTER = TypeAdapter(Status)


def save_status(folders: Folders, status: Status) -> None:
    write_atomically(folders.status_file, status.to_json() + "\n")


def read_status(folders: Folders) -> Status:
    """Nothing is written, and the service is not asked."""
    try:
        host = survey(folders, Ledger(folders, None), read_wanted(folders), xen=False)
        leftovers = _leftovers(folders, host)
    except OSError as error:
        raise SetupError(f"cannot read {cause_of(error)}") from None
    saved, lines = _saved_status(folders), plan(host).lines
    explained = {_subject(line): line for line in saved.mounts}
    mounts = [_explained(line, explained.get(_subject(line))) for line in lines]
    # Only the agent knows that a mounted volume could not be grown.
    mounted = {line.volume_id for line in lines if line.state == MountState.MOUNTED}
    mounts += [line for line in saved.mounts if line.path is None and line.volume_id in mounted]
    return Status(
        mounts=tuple(mounts),
        leftovers=leftovers,
        drained=host.drained,
        service_problem=saved.service_problem,
        running=is_running(folders),
        delete_on_termination=tuple(
            volume for volume, record in host.ledger.volumes.items() if record.delete_on_termination
        ),
    )


def _leftovers(folders: Folders, host: HostFacts) -> tuple[Leftover, ...]:
    try:
        return tuple(find_leftovers(folders, host.table, host.ledger.volumes))
    except PermissionError:  # only root may look there
        return ()


def _subject(line: StatusLine) -> tuple[str | None, ...]:
    return line.workload, line.path, line.volume_id


def _explained(line: StatusLine, saved: StatusLine | None) -> StatusLine:
    in_progress = line.state in (MountState.WAITING, MountState.RELEASING)
    return (
        saved if saved and in_progress and saved.state in (line.state, MountState.FAILED) else line
    )


def _saved_status(folders: Folders) -> Status:
    try:
        return _ADAPTER.validate_python(json.loads(folders.status_file.read_bytes()))
    except (OSError, ValueError):
        return Status()
