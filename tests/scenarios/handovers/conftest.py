import asyncio

import pytest

from attachsvc.common.access import ANYONE
from attachsvc.service.control.requests.jobs.accepting import JobRequest
from tests.support.claims import listed
from tests.support.jobs import IN_DB, JobClient, db_class
from tests.support.stand_ins import DATABASE, Fleet


class Site(Fleet):
    """A workload that runs on `holder`, and what an operator can do to it."""

    @property
    def volume(self):
        return next(iter(self.runs[-1].volumes.values()))

    async def open(self):
        self.ec2, self.jobs = self.world.ec2, JobClient(self.world)
        self.holder = self.join(self.ec2.add_instance(tags=IN_DB))
        await self.until_running(self.holder)
        await asyncio.sleep(self.world.settings.settle_time + 1)

    async def standby(self, claims=None, takes_requests=True, **instance):
        instance = self.ec2.add_instance(tags=IN_DB, **instance)
        agent = self.join(instance, claims=claims, takes_requests=takes_requests)
        await asyncio.sleep(3)
        assert instance in [each.instance_id for each in await listed(self.world, "waiting")]
        return agent

    def hand_over(self, wait=3000):
        asked = JobRequest("on-call", wait, "a drill")
        return self.world.ask(lambda it: it.handovers.hand_over(self.volume, asked))

    def cancel(self, job):
        return self.world.ask(lambda it: it.jobs.cancel(ANYONE, job.id, "a drill", 300))

    async def until_running(self, agent):
        await self.world.until(lambda: agent.run, within=400)

    async def assert_rests_with(self, agent):
        """Its program runs on all that was ever written, and goes on doing so."""
        await self.until_running(agent)
        run = agent.run
        await asyncio.sleep(240)
        assert self.running == [agent] and agent.run is run and self.runs[-1] is run
        for earlier in self.runs[-2:-1]:
            assert run.found == earlier.left


@pytest.fixture
async def open_site(start):
    sites = []

    async def open_site(claims=DATABASE, settings=None, **of_class):
        classes = db_class(**{"max_volumes": 10, "follow_zone": True} | of_class)
        sites.append(Site(await start(classes=classes, **settings or {}), claims))
        await sites[-1].open()
        return sites[-1]

    yield open_site
    for each in sites:
        await each.close()
        assert each.mounted_when_detached == []
