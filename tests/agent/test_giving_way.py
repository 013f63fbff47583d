"""Two hosts that each have one of two datasets, and wait for the other."""

import contextlib

import pytest

from tests.agent.programs import Program
from tests.support.host import reasons, run_until

pytestmark = pytest.mark.slow


class Standoff:
    """`earlier` has the dataset `db` and was the first to queue, and `later` has `wal`."""

    def __init__(self, machines, client, stack):
        self.earlier, self.later = Program(machines.add_host()), Program(machines.add_host())
        self._client, self._stack, self.agents = client, stack, []
        self.tags = {e: {"Name": f"{e}-{self.later.host.instance}"} for e in ("db", "wal")}
        self.volumes = {e: machines.add_volume({}, tags=tags) for e, tags in self.tags.items()}
        client.attach(self.volumes["db"], self.earlier.host.instance)
        client.attach(self.volumes["wal"], self.later.host.instance)

    def want_both(self, program, **keys):
        host = program.host
        host.want("wal", tags=self.tags["wal"])
        second = host.file("wal").read_text()
        host.drop("wal")
        program.want(tags=self.tags["db"], **keys)
        host.file("db").write_text(host.file("db").read_text() + second)

    def start_agent(self, program):
        self.agents.append(self._stack.enter_context(program.host.agent(self._client)))
        return self.agents[-1]

    def launch(self, program):
        agent = self.start_agent(program)
        self.run_until(lambda: program.host.mounts() and "in the queue" in reasons(agent.status))
        return agent

    def wanted_back(self, agent):
        """What the agent has been told, once its part is mounted."""
        is_busy = any(each.state != "mounted" and each.volume_id for each in agent.status.mounts)
        awaited = () if is_busy else agent._ledger.now.awaited.values()
        return [volume for each in awaited for volume in each.answer.wanted_back]

    def run_until(self, check):
        def others_tick_and_check():
            for each in self.agents[1:]:
                each.tick(0)
            return check()

        run_until(self.agents[0], others_tick_and_check)


@pytest.fixture
def standoff(machines, client):
    with contextlib.ExitStack() as stack:
        yield Standoff(machines, client, stack)


def test_the_later_host_gives_way_and_stays_the_standby(standoff):
    earlier, later = standoff.earlier, standoff.later
    for each in (earlier, later):
        standoff.want_both(each, hooks={"start": each.hooks["start"], "stop": ["true"]})
    standoff.launch(earlier)
    agent = standoff.start_agent(later)

    standoff.run_until(lambda: earlier.rows.exists())
    standoff.run_until(lambda: reasons(agent.status).count("in the queue") == 2)

    assert earlier.log == ["start"] and later.log == [] and later.host.mounts() == []


@pytest.mark.parametrize("why", ["another workload", "no stop hook", "running", "shared"])
def test_a_part_that_may_be_in_use_is_kept(standoff, why):
    earlier, later, host = standoff.earlier, standoff.later, standoff.later.host
    standoff.want_both(earlier)
    standoff.launch(earlier)
    hooks = {"start": ["true"], "stop": ["true"]}
    if why == "running":
        host.want("db", tags=standoff.tags["wal"], path=str(host.path("wal")), hooks=hooks)
    elif why != "no stop hook":
        host.want("other", tags=standoff.tags["wal"], hooks=hooks)
    agent = standoff.start_agent(later)
    standoff.run_until(lambda: agent.is_at_rest)

    if why == "another workload":
        later.want(tags=standoff.tags["db"], hooks=hooks)
    else:
        standoff.want_both(later, hooks=None if why == "no stop hook" else hooks)
    standoff.run_until(lambda: standoff.wanted_back(agent) == [standoff.volumes["wal"]])
    agent.tick(0)

    states = sorted(line.state for line in agent.status.mounts)
    assert states == ["mounted"] * (1 + (why == "shared")) + ["waiting"]
    assert "waited longer" not in reasons(agent.status)


@pytest.mark.parametrize(("outer", "inner"), [("db", "wal"), ("wal", "db")])
def test_workloads_of_which_one_is_inside_the_other_give_way_as_one(standoff, outer, inner):
    hosts = standoff.earlier.host, standoff.later.host
    for host in hosts:
        for name, path in ((outer, host.path(outer)), (inner, host.path(outer) / inner)):
            host.want(name, tags=standoff.tags[name], path=str(path), hooks={"stop": ["true"]})
    agent = standoff.start_agent(standoff.earlier)
    standoff.run_until(lambda: "in the queue" in reasons(agent.status))

    standoff.start_agent(standoff.later)

    standoff.run_until(lambda: agent.status.as_asked)
    assert hosts[0].path(outer) / inner in hosts[0].mounts() and hosts[1].mounts() == []
