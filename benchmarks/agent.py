"""What the agent costs an instance whose mounts are already right. It needs root.

  steady  the daemon's memory and CPU while idle, and the time of one pass

Each mount is a volume of its own, ext4 on a loop device. The daemon is the installed command, with
an agent's token, and idles for long enough to send a report. A pass is timed in this process, on
the same state folder: it reads the workload files, the mount table and sysfs, and plans.
"""

import re
import statistics
import subprocess
import time
from pathlib import Path

import structlog

from attachsvc import Client
from attachsvc.agent.plan.reporting import REPORT_INTERVAL
from attachsvc.agent.status import read_status
from benchmarks.deployment import deployed, processor_seconds
from benchmarks.figures import between, parser_for, require, run
from tests.support import host as hosts
from tests.support.ec2sim import Ec2Sim
from tests.support.environment import ATTACHSVC, sealed_environment

MEGABYTES_TARGET, PASS_TARGET = 60, 1
PASSES = 100
GROUP = {"attachsvc:group": "benchmark"}


async def steady(figures, options, folder):
    require(hosts.available(), f"it {hosts.SKIP_REASON}")
    hosts.enter_private_mount_namespace()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    with deployed(Ec2Sim(attach_seconds=0.1), folder) as deployment:
        machines, service = hosts.Machines(deployment.ec2), deployment.service
        try:
            host = machines.add_host(tags=GROUP)
            for place in range(options.mounts):
                host.want(f"workload-{place}", machines.add_volume({}, tags=GROUP))
            created = service.run("token", "create", "--role=agent", "--instance", host.instance)
            token = created.stdout.strip()
            figures.heading(f"{options.mounts} mounts that are already right")
            _idle(figures, host, sealed_environment(url=service.url, token=token), options.idle)
            with Client(service.url, token=token) as client:
                _passes(figures, host, client)
        finally:
            machines.close()


def _idle(figures, host, environment, seconds):
    command = [ATTACHSVC, "agent", "run", "--instance-id", host.instance, *host.flags]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as daemon:
        try:
            deadline = time.monotonic() + 120
            while not (status := read_status(host.folders)).as_asked:
                require(daemon.poll() is None, f"the agent exited with {daemon.returncode}")
                require(time.monotonic() < deadline, f"not all was mounted: {status}")
                time.sleep(0.5)
            before = processor_seconds(daemon.pid)
            time.sleep(seconds)
            require(daemon.poll() is None, f"the agent exited with {daemon.returncode}")
            share = (processor_seconds(daemon.pid) - before) / seconds
            idle, peak = (_megabytes(daemon.pid, name) for name in ("VmRSS", "VmHWM"))
        finally:
            daemon.terminate()
    figures.show("Resident memory while idle, MB", idle, at_most=MEGABYTES_TARGET)
    figures.show("At its peak, while mounting them all, MB", peak)
    figures.show("CPU while idle, percent of a core", share * 100)


def _passes(figures, host, client):
    skipped, times, began = 0, [], time.perf_counter()
    with host.agent(client, clock=lambda: time.monotonic() + skipped) as agent:
        agent.tick(0)
        first = time.perf_counter() - began
        require(agent.status.as_asked, f"the mounts were not right: {agent.status}")
        agent.converge(60)
        for _ in range(PASSES):
            skipped += 5  # so that a pass is due
            status, began = agent.status, time.perf_counter()
            agent.tick(0)
            times.append(time.perf_counter() - began)
            require(agent.status is not status and agent.status.as_asked, "no pass was made")
    figures.show("Opening the state folder and the first pass, s", first, at_most=PASS_TARGET)
    figures.show(f"Median of {PASSES} later passes, s", statistics.median(times))
    figures.show("The slowest of them, s", max(times), at_most=PASS_TARGET)


def _megabytes(pid, name):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{name}:\s+(\d+) kB", status)[1]) * 1024 / 10**6


if __name__ == "__main__":
    parts = {"steady": steady}
    parser = parser_for(__doc__, parts)
    parser.add_argument("--mounts", type=between(1, 25), default=25, help="default 25")
    idle = REPORT_INTERVAL + 10
    parser.add_argument("--idle", type=between(1, 86400), default=idle, help=f"default {idle} s")
    run(parser, parts)
