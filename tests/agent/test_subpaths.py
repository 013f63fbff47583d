"""A missing subpath is created only where it cannot stand in for data."""

import contextlib
import os

import pytest

from attachsvc.agent.docker.volumes import RefusedError
from attachsvc.agent.model.wanted import WantedMount
from attachsvc.agent.plan.subpaths import objection_to_subpath
from tests.agent.test_docker_mounts import Plugin
from tests.support.host import reasons


@pytest.mark.parametrize(
    ("subpath", "others", "found", "named"),
    [
        ("data", [], {"": ["lost+found"]}, None),
        ("data", [], {"": ["data", "old"], "data": []}, None),
        ("wal", ["data"], {"": ["data", "lost+found"]}, None),
        ("pg/wal", ["pg/data"], {"": ["pg"], "pg": ["data"]}, None),
        ("pg/wal", ["pg"], {"": ["pg"], "pg": ["base"]}, None),
        ("pg/wal", [], {"": ["pg"], "pg": []}, None),
        ("dta", [], {"": ["data", "lost+found", ".hidden"]}, "'.hidden', 'data';"),
        ("dta", [""], {"": ["data"]}, "'data';"),
        ("pg/16", [], {"": ["pg"], "pg": ["15"]}, "'pg/15';"),
        ("wal", ["pg/16"], {"": ["pg"], "pg": ["15", "16"]}, "'pg/15';"),
        ("data", [], {"": list("abcdefghijkl")}, "'j' and 2 more;"),
    ],
)
def test_what_a_volume_may_hold(subpath, others, found, named):
    def objection(**keys):
        mount = WantedMount("db", "/srv/db", subpath=subpath, **keys)
        return objection_to_subpath(mount, [subpath, *others], found)

    assert objection() is None if named is None else named in objection()
    assert objection(create_subpath=True) is None


@pytest.mark.parametrize("more", [{}, {"owner": "nobody"}])
def test_a_mistyped_subpath_is_neither_created_nor_mounted(machines, host, converge, more):
    volume = machines.add_volume({"cluster/PG_VERSION": "15"})
    path = host.want("db", volume, subpath="clutser", **more)

    status = converge(expect=False)

    assert "has no 'clutser', but it holds 'cluster'" in reasons(status)
    assert [line.state for line in status.mounts] == ["failed"] and path not in host.mounts()
    assert sorted(os.listdir(host.staging(volume))) == ["cluster", "lost+found"]

    host.want("db", volume, subpath="clutser", create_subpath=True, **more)
    converge()
    assert path in host.mounts() and os.listdir(path) == []


def test_a_subpath_is_created_beside_those_of_the_hosts_other_workloads(machines, host, converge):
    volume = machines.add_volume({"pg/data/PG_VERSION": "15"})
    host.want("db", volume, subpath="pg/data")
    host.want("wal", volume, subpath="pg/wal")
    host.want("logs", volume, subpath="logs")

    converge()

    assert sorted(os.listdir(host.staging(volume) / "pg")) == ["data", "wal"]


@pytest.mark.parametrize("options", [{"subpath": "clutser"}, {}])
def test_docker_has_the_same_rule_and_the_same_option(machines, host, client, options):
    machines.add_volume({"cluster/PG_VERSION": "15"}, tags={"Name": host.instance})
    options = options | {"tags.Name": host.instance}
    with contextlib.closing(Plugin(host, client)) as docker:
        with pytest.raises(RefusedError, match="'cluster'"):
            docker.mount("typo", **options)

        assert os.listdir(docker.mount("meant", create_subpath="true", **options)) == []
