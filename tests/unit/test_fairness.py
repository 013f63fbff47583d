"""Who is served next when groups wait together."""

import asyncio

import pytest

from attachsvc import Error
from attachsvc.common.access import ANYONE
from attachsvc.service import fairness
from attachsvc.service.api.intake.limits import Limits
from attachsvc.service.clock import Clock
from attachsvc.service.fairness import FairSemaphore
from attachsvc.settings import Settings


async def line_up(semaphore, names, served):
    """Each name's first letter is its group."""

    async def take(name):
        fairness.work_for(lambda: name[0])
        async with semaphore:
            served.append(name)
            await asyncio.sleep(0)

    tasks = {name: asyncio.create_task(take(name)) for name in names.split()}
    await asyncio.sleep(0)
    return tasks


async def test_groups_alternate_and_each_keeps_its_order():
    semaphore, served = FairSemaphore(), []

    await asyncio.gather(*(await line_up(semaphore, "a1 a2 a3 a4 b1 b2 c1", served)).values())

    assert " ".join(served) == "a1 b1 c1 a2 b2 a3 a4"


async def test_a_cancelled_waiter_loses_no_turn_for_the_others():
    semaphore, served = FairSemaphore(), []
    async with semaphore:
        tasks = await line_up(semaphore, "a1 b1 c1 d1 d2 d3", served)
        fairness.work_for(lambda: "e")
        assert semaphore.ahead() == 4
        tasks["a1"].cancel()  # while it waits
    tasks["b1"].cancel()  # when it has been given the turn, but has not run

    await asyncio.wait(tasks.values())

    assert " ".join(served) == "c1 d1 d2 d3"
    async with asyncio.timeout(5), semaphore:
        assert semaphore.ahead() == 0


def test_a_group_that_holds_every_request_open_leaves_room_for_another():
    limits = Limits(Settings(max_waiting=40), Clock())
    for _ in range(40):
        limits.start_waiting(ANYONE, "ci")

    with pytest.raises(Error, match="40 requests are being held open"):
        limits.start_waiting(ANYONE, "ci")
    for _ in range(2):
        limits.start_waiting(ANYONE, "db")
    with pytest.raises(Error):
        limits.start_waiting(ANYONE, "db")
    limits.stop_waiting(ANYONE, "db")
    limits.start_waiting(ANYONE, "db")
