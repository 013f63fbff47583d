"""The answers when the service itself is unwell, which a healthy one cannot be made to give."""

from types import SimpleNamespace

import httpx2
import pytest

from attachsvc.service.api.app import create_app
from attachsvc.service.clock import Clock
from attachsvc.service.control.observe.directory import InstanceDirectory
from attachsvc.service.metrics import Metrics
from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import Store
from attachsvc.settings import Settings
from tests.api.deployment import problem


@pytest.fixture
def deps():
    return SimpleNamespace(
        settings=Settings(auth="off"),
        clock=Clock(),
        metrics=Metrics(),
        tasks=SimpleNamespace(stalled=list),
        observer=SimpleNamespace(directory=InstanceDirectory()),
        store=Store(Database("sqlite:///never-opened.db"), Clock(), Metrics()),
    )


async def get(deps, path):
    transport = httpx2.ASGITransport(create_app(SimpleNamespace(deps=deps)))
    async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        return await http.get(path)


async def test_a_stalled_loop_fails_liveness(deps):
    assert (await get(deps, "/healthz")).status_code == 200

    deps.tasks.stalled = lambda: ["worker"]

    assert problem(await get(deps, "/healthz")).endswith("these loops have stalled: worker")


async def test_it_is_live_but_not_ready_without_its_database_or_while_stopping(deps):
    assert (await get(deps, "/readyz")).status_code == 200

    deps.store.changes.complete = False
    answer = problem(await get(deps, "/readyz"))
    assert answer == "503 unavailable: the database is away: it does not answer"
    deps.store.changes.close()
    assert problem(await get(deps, "/readyz")) == "503 unavailable: stopping"

    assert (await get(deps, "/healthz")).status_code == 200


async def test_a_crash_is_counted_and_tells_the_caller_nothing_of_the_inside(deps):
    deps.tasks.stalled = lambda: {}["a secret"]

    answer = problem(await get(deps, "/healthz"))

    assert answer.startswith("500 internal_error") and "secret" not in answer
    count = deps.metrics.registry.get_sample_value
    assert count("attachsvc_refusals_total", {"code": "internal_error"}) == 1
