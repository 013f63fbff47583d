"""A fleet of instances with five volumes each, and EC2 replies of about 5 KB an instance.

  steady    at both sizes, with an agent on every instance that reports its mounts once a minute:
            - what the repeated reports cost, and the status and listings of all their mounts
            - mapping reads a second, auth on, against a bare FastAPI route with the same bytes
            - the p99 of those reads during a sweep, against the p99 without one
            - Describes, database writes, time and memory of a sweep that finds nothing new
  restart   at the larger size, agents that all adopt their volumes at once, and then all repeat
            their PUTs and their report after a restart
  polls     at the larger size, with every instance's agent reporting and holding a long poll open:
            attaches one after another, a sweep, and memory

Reads come from wrk on 32 connections.
What is compared takes turns within one run, and the median of the rounds counts.
"""

import asyncio
import contextlib
import time
from collections import Counter
from functools import partial
from statistics import median

from attachsvc.service.store.schema import metadata
from benchmarks import speed
from benchmarks.deployment import deployed, describes, throttled
from benchmarks.figures import between, parser_for, require, run
from benchmarks.readers import CONNECTIONS, Readers, bare_route
from benchmarks.reports import INTERVAL, Agents, report_of
from tests.support.ec2sim import Ec2Sim

VOLUMES_EACH = 5
MAX_MEGABYTES, MAX_MEGABYTES_WITH_POLLS, BESIDE_POLLS_TARGET = 400, 500, 1.15
TAGS = {"attachsvc:group": "fleet"}
# No sweep but those that are asked for, and no limit on the one token that does all the reading.
ON_DEMAND = {"reconcile_interval": "1d", "caller_rate": 10**9}
REFILL = 6  # seconds after which a Describe bucket is full again


@contextlib.asynccontextmanager
async def fleet(options, folder, size, **settings):
    """A service that has swept the fleet once, and {instance: its volumes}."""
    ec2 = Ec2Sim(realistic=True)
    volumes = {
        instance: [ec2.add_volume(on=instance, tags=TAGS) for _ in range(VOLUMES_EACH)]
        for instance in [ec2.add_instance(tags=TAGS) for _ in range(size)]
    }
    tracked = ",".join(f"{key}={value}" for key, value in TAGS.items())
    settings |= {"instance_tags": tracked, "on_postgres": options.postgres}
    with deployed(ec2, folder / str(size), **settings) as deployment:
        await _sweep(deployment, size)
        yield deployment, volumes


async def _sweep(deployment, size):
    found = (await deployment.request("POST", "/v1/reconcile")).ok()
    require(found["instances"] == size, f"a sweep read {found['instances']} instances of {size}")


def _mapping(instance):
    return f"/v1/instances/{instance}/devices"


async def _fill_cache(deployment, instances):
    """Read every mapping once. Returns how many that was a second."""
    left, began = iter(instances), time.monotonic()

    async def read_on():
        with deployment.caller() as caller:
            for instance in left:
                (await caller.request("GET", _mapping(instance))).ok()

    await asyncio.gather(*(read_on() for _ in range(CONNECTIONS)))
    return len(instances) / (time.monotonic() - began)


def _show_memory(figures, deployment):
    figures.show("peak memory, MB", deployment.peak_megabytes(), at_most=MAX_MEGABYTES)


async def steady(figures, options, folder):
    costs = []
    for size in options.sizes:
        async with fleet(options, folder, size, **ON_DEMAND) as (deployment, volumes):
            agents = Agents(deployment, volumes)
            await agents.report_once()  # which is stored
            await agents.report_once()  # which is compared with the stored one
            await _show_reports(figures, deployment, agents, size)
            async with agents.reporting():
                readers = Readers(folder, map(_mapping, volumes), deployment.token)
                await _show_reads(figures, options, folder, deployment, volumes, readers)
                await _show_latency(figures, options, deployment, size, readers)
                seconds = await _show_sweep(figures, options, deployment, size)
            _show_memory(figures, deployment)
            costs.append((seconds, deployment.peak_megabytes()))
    small, large = options.sizes
    figures.heading(f"{large:,} instances over {small:,}")
    for name, before, after in zip(("a sweep's time", "peak memory"), *costs, strict=True):
        figures.show(name, after / before, at_most=1.2 * large / small)


async def _show_reports(figures, deployment, agents, size):
    figures.heading(f"Repeated reports, {size:,} agents")
    with deployment.database() as database, database.engine.connect() as watcher:
        before, spent = _version(watcher), deployment.processor_seconds()
        await agents.report_once()
        spent = deployment.processor_seconds() - spent
        wrote = _version(watcher) != before
    figures.show("processor time for each, ms", 1000 * spent / size)
    figures.show("at one a minute, per cent of a core", 100 * spent / INTERVAL)
    figures.show("rounds that wrote to the database", int(wrote), at_most=0)
    for path in ("/v1/status", "/v1/mounts", "/v1/mounts?state=silent"):
        began = time.monotonic()
        (await deployment.request("GET", path)).ok()
        figures.show(f"GET {path}, ms", round(1000 * (time.monotonic() - began)))


async def _show_reads(figures, options, folder, deployment, volumes, readers):
    figures.heading(f"Mapping reads, {len(volumes):,} instances")
    figures.show("first reads, a second", round(await _fill_cache(deployment, volumes)))
    sample = await deployment.request("GET", _mapping(next(iter(volumes))))
    require(len(sample.ok()["devices"]) == VOLUMES_EACH + 1, "a mapping lacks volumes")
    for_a_while = partial(asyncio.sleep, options.seconds)
    with bare_route(folder, sample.body) as bare_port:
        rates = {deployment.service.port: [], bare_port: []}
        for _ in range(1 + options.rounds):
            for port, seen in rates.items():
                seen.append((await readers.read(port, for_a_while)).per_second)
    ours, bare = (median(seen[1:]) for seen in rates.values())  # the first warms up
    figures.show("the service, reads a second", round(ours))
    figures.show(f"a bare route with the same {len(sample.body):,} bytes", round(bare))
    figures.show("the service over the bare route", ours / bare, at_least=0.7)


async def _show_latency(figures, options, deployment, size, readers):
    figures.heading(f"Read latency, {size:,} instances")
    read, quiet, sweeping = partial(readers.read, deployment.service.port), [], []
    for _ in range(options.rounds):
        quiet.append((await read(partial(asyncio.sleep, options.seconds))).p99_ms)
        sweeping.append((await read(partial(_sweep, deployment, size))).p99_ms)
    figures.show("quiet p99, ms", median(quiet))
    figures.show("p99 during a sweep, ms", median(sweeping))
    figures.show("during a sweep over quiet", median(sweeping) / median(quiet), at_most=4)


async def _show_sweep(figures, options, deployment, size):
    """Returns the seconds that a sweep takes."""
    figures.heading(f"A sweep, {size:,} instances")
    rounds = [await _costed(deployment, size) for _ in range(options.rounds)]
    seconds, calls, wrote = zip(*rounds, strict=True)
    figures.show("time, s", median(seconds))
    reads = [Counter(describes(each)) for each in calls]
    for action in ("DescribeInstances", "DescribeVolumes"):  # EC2 has a bucket for each
        figures.show(action, max(each[action] for each in reads), at_most=110)
    figures.show("calls throttled", sum(map(throttled, calls)), at_most=0)
    figures.show("sweeps that wrote to the database", sum(wrote), at_most=0)
    return median(seconds)


async def _costed(deployment, size):
    """One sweep's time and EC2 calls, and whether anything was committed meanwhile."""
    await asyncio.sleep(REFILL)
    with deployment.database() as database, database.engine.connect() as watcher:
        # Asking for the sweep is a use of a token, which is stored once a minute.
        version = partial(_version, watcher, but_for={"tokens"})
        before, began = version(), time.time()
        await _sweep(deployment, size)
        seconds = time.time() - began
        wrote = version() != before
    return seconds, [each for each in deployment.ec2.calls if each.at >= began], wrote


def _version(connection, but_for=()):
    """It changes with any write but those of the lease and the clock, which go on all the time."""
    tables = metadata.tables.keys() - {"lease", "meta", *but_for} | {"meta WHERE key <> 'clock'"}
    what = "*" if connection.dialect.name == "sqlite" else "sum(xmin::text::bigint)"
    rows = (connection.exec_driver_sql(f"SELECT {what} FROM {each}") for each in sorted(tables))
    return [hash(tuple(each)) for each in rows]


async def restart(figures, options, folder):
    size = options.sizes[1]
    async with fleet(options, folder, size) as (deployment, volumes):
        tokens = deployment.agent_tokens(list(volumes)[: options.agents])
        figures.heading(f"{len(tokens):,} agents adopt their volumes, {size:,} instances")
        began, spent = time.time(), deployment.processor_seconds()
        statuses = await _all_agents(deployment, tokens, volumes)
        spent = 1000 * (deployment.processor_seconds() - spent) / len(tokens) / VOLUMES_EACH
        figures.show("until the last is answered, s", time.time() - began)
        figures.show("processor time for each volume, ms", spent)
        figures.show("requests told to try again", statuses.total() - statuses[200], at_most=0)
        figures.heading(f"{len(tokens):,} agents after a restart, {size:,} instances")
        await asyncio.sleep(REFILL)
        deployment.service.stop()
        stopped = time.time()
        deployment.service.start()
        began = time.time()
        statuses = await _all_agents(deployment, tokens, volumes)
        seconds = time.time() - began
        calls = [each for each in deployment.ec2.calls if each.at >= stopped]
        figures.show("from start to ready, s", began - stopped)
        figures.show(f"from then until all {statuses[200]:,} are answered, s", seconds, at_most=30)
        figures.show("AttachVolume calls", deployment.ec2.count("AttachVolume"), at_most=0)
        figures.show("calls throttled", throttled(calls), at_most=0)
        figures.show("requests told to try again", statuses.total() - statuses[200], at_most=0)
        figures.show("Describes", len(describes(calls)))
        _show_memory(figures, deployment)


async def _all_agents(deployment, tokens, volumes):
    """Each agent, on its own connection, asks for its volumes and reports them. Counts statuses."""
    statuses = Counter()

    async def put(caller, path, body=None):
        for _ in range(20):
            answer = await caller.request("PUT", path, body)
            statuses[answer.status] += 1
            if answer.status not in (202, 429, 503):
                break
            await asyncio.sleep(int(answer.headers["retry-after"]))
        return answer.ok()

    async def agent(instance, own):
        with deployment.caller(tokens[instance]) as caller:
            for volume in own:
                reply = await put(caller, f"/v1/instances/{instance}/attachments/{volume}")
                require(reply["state"] == "attached", f"a PUT was answered with {reply}")
            reply = await put(caller, f"/v1/instances/{instance}/report", report_of(own))
            require(set(reply["mountable"]) == set(own), f"a report was answered with {reply}")

    await asyncio.gather(*(agent(instance, volumes[instance]) for instance in tokens))
    return statuses


async def polls(figures, options, folder):
    size = options.sizes[1]
    async with fleet(options, folder, size) as (deployment, volumes):
        ec2, agents = deployment.ec2, Agents(deployment, volumes)
        pairs = [(ec2.add_volume(), ec2.add_instance()) for _ in range(options.lone)]
        await agents.report_once()
        async with agents.reporting(), agents.polling() as statuses:
            await asyncio.sleep(INTERVAL)  # by when all are polling, and have repeated a report
            figures.heading(f"{size:,} agents, each reporting and holding a long poll")
            began, spent = time.monotonic(), deployment.processor_seconds()
            _, _, wrote = await _costed(deployment, size)
            figures.show("sweeps that wrote to the database", int(wrote), at_most=0)
            measured = await speed.measure(deployment, "attach", pairs, at_once=False)
            speed.show_times(figures, measured, BESIDE_POLLS_TARGET)
            share = (deployment.processor_seconds() - spent) / (time.monotonic() - began)
            figures.show("per cent of a core, with the sweeps", 100 * share)
            figures.show("polls answered", statuses.total())
            figures.show("polls refused or failed", statuses.total() - statuses[200], at_most=0)
            megabytes = deployment.peak_megabytes()
            figures.show("peak memory, MB", megabytes, at_most=MAX_MEGABYTES_WITH_POLLS)


def main():
    parts = {each.__name__: each for each in (steady, restart, polls)}
    parser = parser_for(__doc__, parts)
    for name, most, default, what in (
        ("--agents", 10_000, 2000, "agents that adopt and restart"),
        ("--lone", 50, 12, "attaches beside the long polls"),
        ("--rounds", 20, 3, "rounds of each measurement"),
        ("--seconds", 60, 6, "seconds in a round of reads"),
    ):
        described = f"{what}; default {default}"
        parser.add_argument(name, type=between(1, most), default=default, help=described)
    parser.add_argument(
        "--sizes",
        type=between(1, 20_000),
        nargs=2,
        default=(1000, 10_000),
        metavar=("SMALL", "LARGE"),
        help="instances; default 1000 10000",
    )
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    run(parser, parts)


if __name__ == "__main__":
    main()
