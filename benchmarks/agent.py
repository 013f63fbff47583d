"""What the agent costs an instance, and how soon it mounts. It needs root.

  steady  the daemon's memory and CPU while idle, and the time of one pass
  docker  its memory and CPU while idle, when the mounts are Docker's and each has a container
  mount   from writing a workload file to a usable mount, and from removing it to detached
  handover  from asking for a handover to the start hook on the successor

Each mount is a volume of its own, ext4 on a loop device. The daemon is the installed command, with
an agent's token and a metadata service to watch, and idles for long enough to send a report. A pass
is timed in this process, on the same state folder: it reads the workload files, the mount table and
sysfs, and plans.

In `mount`, EC2's own time is taken off: half a write's round trip, and a transition of 1 to 4 s.
The Describes are counted until a little after the end, so that none that it caused is missed.
In `handover` that is taken off for both the detach and the attach, and the hooks take no time.
"""

import asyncio
import contextlib
import re
import statistics
import subprocess
import time
from pathlib import Path

import httpx2
import structlog

from attachsvc import Client
from attachsvc.agent.plan.reporting import REPORT_INTERVAL
from attachsvc.agent.status import read_status
from benchmarks.deployment import WRITE_ROUND_TRIP, deployed, describes, processor_seconds
from benchmarks.figures import between, parser_for, require, run
from tests.support import host as hosts
from tests.support.ec2sim import Ec2Sim
from tests.support.environment import ATTACHSVC, sealed_environment
from tests.support.imds import FakeImds

MEGABYTES_TARGET, CPU_TARGET, PASS_TARGET = 60, 0.9, 1
DOCKER_MEGABYTES_TARGET = 70
ADDED_TARGET, DESCRIBES_TARGET, HANDOVER_TARGET = 0.6, 7, 1.5
PASSES, AFTERMATH = 100, 1.3
BETWEEN_HANDOVERS = 12  # seconds, so that EC2's reads have settled since the last
SETTLING = 5  # seconds for what follows the last mount: the check for growth, and a report
GROUP = {"attachsvc:group": "benchmark"}


async def steady(figures, options, folder):
    with _instance(Ec2Sim(attach_seconds=0.1), folder) as (host, url, token):
        for place in range(options.mounts):
            volume, hooks = host.machines.add_volume({}, tags=GROUP), {"stop": ["true"]}
            host.want(f"workload-{place}", volume, hooks)
        figures.heading(f"{options.mounts} mounts that are already right")
        with _daemon(host, url, token) as daemon:
            _idle(figures, host, daemon, options.idle, MEGABYTES_TARGET)
        with Client(url, token=token) as client:
            _passes(figures, host, client)


async def docker(figures, options, folder):
    with contextlib.ExitStack() as stack:
        host, url, token = stack.enter_context(_instance(Ec2Sim(attach_seconds=0.1), folder))
        socket = host.machines.folder / "plugin.sock"
        daemon = stack.enter_context(_daemon(host, url, token, f"--docker-socket={socket}"))
        _wait_for(socket.exists, every=0.5)
        transport = httpx2.HTTPTransport(uds=str(socket), retries=3)
        plugin = stack.enter_context(httpx2.Client(transport=transport, timeout=120))
        for name in (f"volume-{place}" for place in range(options.mounts)):
            host.machines.add_volume({}, tags=GROUP | {"Name": name})
            for method in ("Create", "Mount"):
                reply = plugin.post(f"http://plugin/VolumeDriver.{method}", json={"Name": name})
                require(reply.is_success, reply.text)
            _start_container(stack, reply.json()["Mountpoint"], host.root / name)
        figures.heading(f"{options.mounts} volumes that Docker has mounted")
        _idle(figures, host, daemon, options.idle, DOCKER_MEGABYTES_TARGET)
        lines = read_status(host.folders).mounts
        require([it.state for it in lines] == ["mounted"] * options.mounts, "some were released")


def _start_container(stack, source, target):
    """All that the agent sees of one: a process with a bind in a mount namespace of its own."""
    target.mkdir()
    script = 'mount --bind "$0" "$1" && exec sleep infinity'
    command = ["unshare", "--mount", "--propagation=slave", "sh", "-c", script, source, target]
    stack.callback(stack.enter_context(subprocess.Popen(command)).kill)


async def mount(figures, options, folder):
    ec2 = Ec2Sim(seed=1, attach_seconds=(1, 4), detach_seconds=(1, 4))
    mounts, releases = [], []
    with _instance(ec2, folder) as (host, url, token), _daemon(host, url, token):
        volumes = [host.machines.add_volume({"a": ""}, tags=GROUP) for _ in range(options.rounds)]
        with Client(url, token=token) as client:
            _wait_for(lambda: client.get_report(host.instance).revision, every=0.5)
        await asyncio.sleep(AFTERMATH)
        for volume in volumes:
            began = time.time()
            mounts.append(_cost(ec2, began, (host.want("db", volume) / "a").exists))
            began = time.time()
            host.drop("db")
            releases.append(_cost(ec2, began, lambda it=volume: not ec2.holders(it)))
    for heading, costs, targets in (
        ("From a workload file to a usable mount", mounts, (ADDED_TARGET, DESCRIBES_TARGET)),
        ("From removing the file to detached", releases, (None, None)),
    ):
        added, reads = map(statistics.fmean, zip(*costs, strict=True))
        figures.heading(f"{heading}, mean of {options.rounds}")
        figures.show("Time added to EC2's own, s", added, at_most=targets[0])
        figures.show("Describes", reads, at_most=targets[1])


async def handover(figures, options, folder):
    ec2, tags = Ec2Sim(seed=1, attach_seconds=(1, 4), detach_seconds=(1, 4)), {"role": "primary"}
    with contextlib.ExitStack() as stack:
        deployment, machines = stack.enter_context(_fleet(ec2, folder))
        volume, url = machines.add_volume({}, tags=GROUP | tags), deployment.service.url
        client, starts = stack.enter_context(Client(url, token=deployment.token)), folder / "starts"
        hooks = {"start": ["sh", "-c", f"date +%s.%N >> {starts}"], "stop": ["true"]}
        for host in (machines.add_host(tags=GROUP) for _ in range(2)):
            host.want("db", hooks=hooks, tags=tags)
            token = deployment.agent_tokens([host.instance])[host.instance]
            stack.enter_context(_daemon(host, url, token))
            _wait_for(starts.exists, every=0.5)
        added = []
        for done in range(1, options.rounds + 1):
            _wait_for(lambda: list(client.claims(state="waiting")), every=0.5)
            await asyncio.sleep(BETWEEN_HANDOVERS)
            began = time.time()
            client.follow_job(client.hand_over(volume), timeout=120)
            _wait_for(lambda n=done: len(starts.read_text().split()) > n, every=0.1)
            own = [each.seconds for each in ec2.transitions if each.began >= began]
            require(len(own) == 2, f"{len(own)} transitions, where two were asked for")
            added.append(
                float(starts.read_text().split()[-1]) - began - sum(own) - WRITE_ROUND_TRIP
            )
    figures.heading(f"From asking for a handover to the successor's start, {options.rounds} times")
    figures.show(
        "Mean time added to EC2's own, s", statistics.fmean(added), at_most=HANDOVER_TARGET
    )
    figures.show("The most, s", max(added))


def _cost(ec2, began, is_done):
    """The seconds beyond EC2's own, and the number of Describes."""
    _wait_for(is_done, every=0.005)
    seconds = time.time() - began
    time.sleep(AFTERMATH)
    own = [each.seconds for each in ec2.transitions if each.began >= began]
    require(len(own) == 1, f"{len(own)} transitions, where one was asked for")
    reads = describes([each for each in ec2.calls if each.at >= began])
    return seconds - own[0] - WRITE_ROUND_TRIP / 2, len(reads)


def _wait_for(check, every):
    deadline = time.monotonic() + 120
    while not check():
        require(time.monotonic() < deadline, "the agent did not finish in two minutes")
        time.sleep(every)


@contextlib.contextmanager
def _fleet(ec2, folder):
    require(hosts.available(), f"it {hosts.SKIP_REASON}")
    hosts.enter_private_mount_namespace()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    with deployed(ec2, folder) as deployment, contextlib.closing(hosts.Machines(ec2)) as machines:
        yield deployment, machines


@contextlib.contextmanager
def _instance(ec2, folder):
    """A host, its service's URL and its agent's token."""
    with _fleet(ec2, folder) as (deployment, machines):
        host = machines.add_host(tags=GROUP)
        token = deployment.agent_tokens([host.instance])[host.instance]
        yield host, deployment.service.url, token


@contextlib.contextmanager
def _daemon(host, url, token, *flags):
    command = [ATTACHSVC, "agent", "run", "--instance-id", host.instance, *host.flags, *flags]
    environment = sealed_environment(url=url, token=token)
    with (
        FakeImds(host.instance) as imds,
        subprocess.Popen(command, env=environment | imds.env, stderr=subprocess.DEVNULL) as daemon,
    ):
        try:
            yield daemon
            require(daemon.poll() is None, f"the agent exited with {daemon.returncode}")
        finally:
            daemon.terminate()


def _idle(figures, host, daemon, seconds, megabytes):
    _wait_for(lambda: daemon.poll() is not None or read_status(host.folders).as_asked, every=0.5)
    require(daemon.poll() is None, f"the agent exited with {daemon.returncode}")
    time.sleep(SETTLING)
    before = processor_seconds(daemon.pid)
    time.sleep(seconds)
    require(daemon.poll() is None, f"the agent exited with {daemon.returncode}")
    share = (processor_seconds(daemon.pid) - before) / seconds
    idle, peak = (_megabytes(daemon.pid, name) for name in ("VmRSS", "VmHWM"))
    figures.show("Resident memory while idle, MB", idle, at_most=megabytes)
    figures.show("At its peak, while mounting them all, MB", peak)
    figures.show("CPU while idle, percent of a core", share * 100, at_most=CPU_TARGET)


def _passes(figures, host, client):
    skipped, times, began = 0, [], time.perf_counter()
    with host.agent(client, clock=lambda: time.monotonic() + skipped) as agent:
        agent.tick(0)
        first = time.perf_counter() - began
        require(agent.status.as_asked, f"the mounts were not right: {agent.status}")
        agent.converge(60)
        for _ in range(PASSES):
            skipped += 6  # so that a pass is due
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
    parts = {"steady": steady, "docker": docker, "mount": mount, "handover": handover}
    parser = parser_for(__doc__, parts)
    parser.add_argument("--mounts", type=between(1, 25), default=25, help="default 25")
    parser.add_argument(
        "--rounds", type=between(1, 100), default=8, help="of mount and handover; default 8"
    )
    idle = REPORT_INTERVAL + 10
    parser.add_argument("--idle", type=between(1, 86400), default=idle, help=f"default {idle} s")
    run(parser, parts)
