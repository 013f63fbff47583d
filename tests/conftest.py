"""What holds for every test: a sealed environment, one PostgreSQL, and which worker runs it."""

import gc
import os
import re
import sys

import pytest

from tests.support.environment import sealed_environment
from tests.support.postgres import SKIP_REASON, Postgres, available

# Nothing that a test runs, in this process or in a child, can look beyond this machine.
_sealed = sealed_environment()
os.environ.clear()
os.environ.update(_sealed)

# Without the cache, every worker and every child process compiles all of the source again.
sys.dont_write_bytecode = False
# Imports make millions of objects that last, and the default threshold scans them over and over.
gc.set_threshold(50_000, 20, 100)

_ALL_SLOW = re.compile(r"^pytestmark = \[?pytest\.mark\.slow\b", re.MULTILINE)


@pytest.fixture(scope="session")
def postgres():
    """The worker's own server. `postgres.new_database()` gives the URL of an empty database."""
    if not available():
        pytest.skip(SKIP_REASON)
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    """Of an empty database of either kind."""
    if request.param == "postgresql":
        with request.getfixturevalue("postgres").scratch_database() as url:
            yield url
    else:
        yield f"sqlite:///{tmp_path}/state.db"


@pytest.fixture(scope="module")
def quick_polling():
    """A service in this process reads EC2 more often, for tests that wait in real time."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("observe.batcher", "engine.polling"):
            patch.setattr(f"attachsvc.service.control.{module}.POLL_INTERVAL", 0.04)
        yield


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """`make test` has a worker more than there are cores, since the agent's tests mostly wait."""
    return (yield) + (config.option.markexpr == "not slow")


def pytest_ignore_collect(collection_path, config):
    """`make test` does not even import a file whose tests are all slow."""
    if config.option.markexpr == "not slow" and collection_path.match("test_*.py"):
        return bool(_ALL_SLOW.search(collection_path.read_text())) or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs a whole file, so that the file's fixtures are built once.

    The quick tests on PostgreSQL go together instead, as do those with an `xdist_group` mark.
    """
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))


def _group_of(item):
    on_postgres = "postgres" in item.fixturenames or "postgresql" in item.name
    if on_postgres and not item.get_closest_marker("slow"):
        return "postgres"
    return f"{item.path.parent.name}.{item.path.stem}"
