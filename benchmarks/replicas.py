"""How long the work stands still when the leading replica goes. It needs PostgreSQL's programs.

  takeover  from a signal to the leader until the other replica's first AttachVolume

Both replicas have their default settings. The attach is asked of the follower right after the
signal, which falls at a random moment of the leader's lease.
"""

import asyncio
import contextlib
import random
import signal
import time
from statistics import median

from benchmarks.deployment import postgres_database
from benchmarks.figures import between, parser_for, require, run
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.process import ServiceProcess

TARGETS = {signal.SIGKILL: 10, signal.SIGTERM: 1}


async def takeover(figures, options, folder):
    ec2 = Ec2Sim(attach_seconds=0)
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(postgres_database())
        endpoint = stack.enter_context(SimServer(ec2)).url
        leader, follower = (
            stack.enter_context(ServiceProcess(endpoint, folder, quick=False, **database))
            for _ in range(2)
        )
        for how, target in TARGETS.items():
            times = []
            for _ in range(options.rounds):
                await asyncio.sleep(1 + random.random())
                times.append(_gap(ec2, leader, follower, how))
                leader, follower = follower, leader.start()
            figures.heading(f"{how.name}, {options.rounds} times")
            figures.show("median, s", median(times))
            figures.show("the longest, s", max(times), at_most=target)


def _gap(ec2, leader, follower, how):
    require(leader.leads() and not follower.leads(), "the wrong replica leads")
    pair, began = (ec2.add_volume(), ec2.add_instance()), time.time()
    leader.process.send_signal(how)
    require(follower.client.attach(*pair).state == "attached", "the attach did not finish")
    leader.process.wait()
    return min(c.at for c in ec2.calls if c.action == "AttachVolume" and c.at > began) - began


if __name__ == "__main__":
    parts = {"takeover": takeover}
    parser = parser_for(__doc__, parts)
    parser.add_argument("--rounds", type=between(1, 100), default=8, help="default 8")
    run(parser, parts)
