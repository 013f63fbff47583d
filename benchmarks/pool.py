"""Many agents claim from one pool at the same moment, and a database asks beside them.

  roomy      the pool has three free volumes for each agent; 20 s small, 210 s large
  exhausted  it is as large, but other instances hold all of it; 15 s small, 25 s large

Small is 100 agents on 300 volumes, and large 1,000 on 3,000. Each agent has its own token, and the
service has not seen its instance before. The limit, the simulator and the settings are those of
`benchmarks.speed`. Processor time is the service's own, and so leaves out PostgreSQL's.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from statistics import mean

from attachsvc.common.tags import GROUP_TAG
from benchmarks.deployment import WRITE_ROUND_TRIP, deployed, describes, throttled
from benchmarks.figures import add_simulator_options, between, parser_for, require, run
from benchmarks.speed import least_mean_time
from tests.support.ec2sim import Ec2Sim

SIZES = {"small": 100, "large": 1000}
VOLUMES_EACH = 3
RATIO_TARGET, BESIDE_TARGET, MEGABYTES_TARGET, GROWTH_TARGET, DESCRIBES_TARGET = (
    1.06,
    1.5,
    400,
    2,
    4,
)
TRIPS_TARGET = 20
POOL, CI = {"pool": "cache"}, {GROUP_TAG: "ci"}
DATABASE_TRANSITION = 2.5
LONE_REFUSALS = 5


@dataclass(frozen=True)
class Ending:
    instance: str
    status: int
    body: dict
    seconds: float

    @property
    def refused(self):
        return self.body.get("code") == "no_volume_free"


async def _claim(deployment, instance, token):
    path, began = f"/v1/instances/{instance}/claims/cache?wait=300", time.monotonic()
    with deployment.caller(token) as caller:
        answer = await caller.request("PUT", path, {"tags": POOL})
    return Ending(instance, answer.status, answer.json(), time.monotonic() - began)


async def _attach_beside(deployment, volume, instance, token, after):
    """The time that it takes, over the least that it could."""
    await asyncio.sleep(after)
    path, began = f"/v1/instances/{instance}/attachments/{volume}?wait=300", time.monotonic()
    with deployment.caller(token) as caller:
        (await caller.request("PUT", path)).ok()
    return (time.monotonic() - began) / (WRITE_ROUND_TRIP / 2 + DATABASE_TRANSITION)


def _show_endings(figures, ec2, endings, free, *, large):
    won = [each for each in endings if each.status == 200]
    refused = [each for each in endings if each.refused]
    for each in won:
        truth = ec2.attachment(each.body["volume_id"], each.instance)
        require(truth and truth.state == "attached", f"EC2 does not bear out {each.body}")
    figures.show("claims that got a volume", len(won), at_least=min(free, len(endings)))
    figures.show("claims refused as no_volume_free", len(refused))
    statuses = Counter(each.status for each in endings)
    figures.show("claims that did not end so", len(endings) - len(won) - len(refused), at_most=0)
    figures.show(
        "answers that were 5xx", sum(statuses[each] for each in range(500, 600)), at_most=0
    )
    if won:
        volumes = {each.body["volume_id"] for each in won}
        transitions = [each.seconds for each in ec2.transitions if each.volume in volumes]
        limit = least_mean_time(transitions, ec2.buckets["AttachVolume"])
        took = mean(each.seconds for each in won)
        figures.show("mean time, s", took)
        figures.show("limit, s", limit)
        figures.show(
            "mean time over the limit", took / limit, at_most=RATIO_TARGET if large else None
        )
    if refused:
        figures.show("mean time to a refusal, s", mean(each.seconds for each in refused))


async def _show_lone_refusals(figures, deployment, instance, token):
    before = len(deployment.ec2.calls)
    endings = [await _claim(deployment, instance, token) for _ in range(LONE_REFUSALS)]
    require(all(each.refused for each in endings), f"a claim was not refused: {endings}")
    reads = len(describes(deployment.ec2.calls[before:]))
    figures.show(
        "Describes for a refusal on its own", reads / LONE_REFUSALS, at_most=DESCRIBES_TARGET
    )


async def _measure(figures, options, folder, size, free):
    """Returns the processor time for each claim."""
    count, ec2 = SIZES[size], Ec2Sim(seed=options.seed, attach_seconds=(1, 4))
    for place in range(count * VOLUMES_EACH):
        ec2.add_volume(tags=POOL | CI, on=None if place < free else ec2.add_instance(tags=CI))
    late, *runners = (ec2.add_instance(tags=CI) for _ in range(count + 1))
    volume, database = (
        ec2.add_volume(tags={GROUP_TAG: "db"}),
        ec2.add_instance(tags={GROUP_TAG: "db"}),
    )
    ec2.set_times(volume, attach=DATABASE_TRANSITION)
    figures.heading(
        f"{count:,} claims on {count * VOLUMES_EACH:,} volumes, of which {free:,} are free"
    )
    with deployed(ec2, folder / size, on_postgres=options.postgres, far=options.far) as deployment:
        tokens = deployment.agent_tokens([late, database, *runners])
        (await deployment.request("POST", "/v1/reconcile")).ok()  # the first sweep is over
        calls, processor = len(ec2.calls), deployment.processor_seconds()
        trips = deployment.link and deployment.link.round_trips
        # By then the queue for AttachVolume is long; refusals are over much sooner.
        after = 4 if free else 0.5
        beside, *endings = await asyncio.gather(
            _attach_beside(deployment, volume, database, tokens[database], after),
            *(_claim(deployment, each, tokens[each]) for each in runners),
        )
        milliseconds = (deployment.processor_seconds() - processor) * 1000 / count
        _show_endings(figures, ec2, endings, free, large=size == "large")
        figures.show("an attach in another group, over its limit", beside, at_most=BESIDE_TARGET)
        figures.show("calls throttled", throttled(ec2.calls), at_most=0)
        figures.show("Describes for each claim", len(describes(ec2.calls[calls:])) / count)
        figures.show("processor time for each claim, ms", milliseconds)
        if deployment.link:
            trips = (deployment.link.round_trips - trips) / count
            figures.show("round trips to PostgreSQL for each claim", trips, at_most=TRIPS_TARGET)
        if free <= count:
            await _show_lone_refusals(figures, deployment, late, tokens[late])
        figures.show("peak memory, MB", deployment.peak_megabytes(), at_most=MEGABYTES_TARGET)
    return milliseconds


async def _each_size(figures, options, folder, free_for):
    sizes = [options.size] if options.size else list(SIZES)
    took = [await _measure(figures, options, folder, each, free_for(SIZES[each])) for each in sizes]
    if len(took) == len(SIZES):
        figures.show(
            "processor time over the small pool's", took[1] / took[0], at_most=GROWTH_TARGET
        )


async def roomy(figures, options, folder):
    await _each_size(figures, options, folder, lambda count: count * VOLUMES_EACH)


async def exhausted(figures, options, folder):
    await _each_size(figures, options, folder, lambda count: count * options.served // 100)


def main():
    parts = {"roomy": roomy, "exhausted": exhausted}
    parser = parser_for(__doc__, parts)
    parser.add_argument("--size", choices=SIZES, help="default both")
    parser.add_argument(
        "--served",
        type=between(0, 100),
        default=0,
        metavar="PERCENT",
        help="of the claims, for which the exhausted pool still has a volume; default 0",
    )
    add_simulator_options(parser)
    run(parser, parts)


if __name__ == "__main__":
    main()
