"""Several sources of wanted mounts, side by side."""

from dataclasses import replace

import pytest

from attachsvc.agent.model.wanted import Mistake, WantedMount
from attachsvc.agent.sources.combine import Workload, combine
from tests.agent.test_plan import BOUND, OTHER, STAGED, VOLUME, facts, kinds

FOLDER_GONE = Mistake(None, "no folder")
OTHER_DOWN = Mistake(None, "no records", source="other")


def source(name, path, volume):
    return lambda: [Workload(name, name, (WantedMount(name, path, volume),))]


def test_the_mounts_of_every_source_are_wanted():
    sources = source("db", "/srv/db", VOLUME), source("other/web", "/srv/web", OTHER)

    assert [mount.workload for mount in combine(sources, "/state", "/run").mounts] == [
        "db",
        "other/web",
    ]


def test_two_sources_on_one_path_each_get_a_mistake():
    sources = source("db", "/srv/db", VOLUME), source("other/web", "/srv/db", OTHER)

    wanted = combine(sources, "/state", "/run")

    assert wanted.mounts == () and [each.source for each in wanted.mistakes] == ["", "other"]


@pytest.mark.parametrize(
    ("workload", "mistake", "kept"),
    [
        ("db", FOLDER_GONE, True),
        ("db", OTHER_DOWN, False),
        ("other/db", OTHER_DOWN, True),
        ("other/db", FOLDER_GONE, False),
        ("other/db", replace(FOLDER_GONE, workload="new", garbled=True), False),
        ("", OTHER_DOWN, True),  # a mount whose record was lost may be any source's
    ],
)
def test_a_doubt_holds_back_only_the_releases_of_its_own_source(workload, mistake, kept):
    doubtful = facts(table=STAGED + BOUND, paths={"/srv/db": workload}, mistakes=(mistake,))

    assert kinds(doubtful) == ([] if kept else ["Unmount"])
