"""Reading what the sources want, without the workloads that the agent was told to forget."""

from collections.abc import Iterable
from dataclasses import replace

from attachsvc.agent.folders import Folders
from attachsvc.agent.host.commands import cause_of
from attachsvc.agent.model.records import LedgerContents
from attachsvc.agent.model.wanted import Mistake, WantedMounts
from attachsvc.agent.sources.combine import Source, Workload, combine
from attachsvc.agent.state.forgotten import read_forgotten, unmark_forgotten


def gather_wanted(
    folders: Folders, files: list[Workload | Mistake], other_sources: Iterable[Source] = ()
) -> WantedMounts:
    """What all the sources want, without the workloads that are forgotten.

    A file that was written after `agent forget` counts again.
    """
    try:
        markers = read_forgotten(folders)
    except OSError as error:
        markers, files = {}, [Mistake(None, f"cannot read {cause_of(error)}")]
    workloads = [each for each in files if isinstance(each, Workload)]
    rewritten = {each.name for each in workloads if each.modified != markers.get(each.name)}
    forgotten = markers.keys() - rewritten
    kept = [each for each in files if isinstance(each, Mistake) or each.name not in forgotten]
    wanted = combine([lambda: kept, *other_sources], str(folders.state), str(folders.runtime))
    return replace(wanted, forgotten=tuple(sorted(forgotten)))


def drop_spent_markers(
    folders: Folders, files: list[Workload | Mistake], ledger: LedgerContents
) -> None:
    """Remove the markers of `agent forget` that have done their work.

    A marker is spent once its file is written again, or is gone and has no path on record.
    """
    named = {each.name if isinstance(each, Workload) else each.workload for each in files}
    modified = {each.name: each.modified for each in files if isinstance(each, Workload)}
    recorded = {name for record in ledger.volumes.values() for name in record.paths.values()}
    for name, then in read_forgotten(folders).items():
        gone = None not in named and name not in named | recorded
        if gone or modified.get(name, then) != then:
            unmark_forgotten(folders, name)
