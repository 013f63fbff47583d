"""How much time the service adds to EC2's own, and how many calls it spends.

  lone    attaches one after another, then detaches
  burst   all the attaches at once, then all the detaches

The limit is the least that a request can take: half a write's round trip, the transition, and in a
burst the wait for EC2's token bucket. Transitions take 1 to 4 s, reads 0.08 s and writes 0.2 s. The
service has its default settings and the simulator EC2's default buckets.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass

from attachsvc.settings import Settings
from benchmarks.deployment import WRITE_ROUND_TRIP, deployed, describes, throttled
from benchmarks.figures import add_simulator_options, between, parser_for, require, run
from tests.support.ec2sim import Ec2Sim

LONE_TARGET, BURST_TARGET = 1.12, 1.05
REST = Settings.model_fields["settle_time"].default + 2  # it also refills every bucket
_METHOD_AND_ACTION = {"attach": ("PUT", "AttachVolume"), "detach": ("DELETE", "DetachVolume")}


@dataclass(frozen=True)
class Measurement:
    mean: float
    limit: float
    elapsed: float
    calls: list


def least_mean_time(transitions, bucket):
    """Of requests with these transitions. If they are made at once, they queue at the `bucket`."""
    queued = max(0, len(transitions) - bucket.burst) if bucket else 0
    waits = sum(place / bucket.rate for place in range(1, queued + 1))
    return WRITE_ROUND_TRIP / 2 + (sum(transitions) + waits) / len(transitions)


async def measure(deployment, kind, pairs, *, at_once):
    ec2, began = deployment.ec2, time.time()
    if at_once:
        times = await asyncio.gather(*(_timed(deployment, kind, *pair) for pair in pairs))
    else:
        times = [await _timed(deployment, kind, *pair) for pair in pairs]
    elapsed = time.time() - began
    transitions = [each.seconds for each in ec2.transitions if each.began >= began]
    require(len(transitions) == len(pairs), f"{len(transitions)} transitions, {len(pairs)} asked")
    bucket = ec2.buckets[_METHOD_AND_ACTION[kind][1]]
    limit = least_mean_time(transitions, bucket if at_once else None)
    calls = [each for each in ec2.calls if each.at >= began]
    return Measurement(sum(times) / len(pairs), limit, elapsed, calls)


async def _timed(deployment, kind, volume, instance):
    path = f"/v1/instances/{instance}/attachments/{volume}?wait=300"
    began = time.monotonic()
    answer = await deployment.request(_METHOD_AND_ACTION[kind][0], path)
    seconds = time.monotonic() - began
    truth = deployment.ec2.attachment(volume, instance)
    states = answer.ok()["state"], truth.state if truth else "detached"
    require(states == (f"{kind}ed",) * 2, f"after the {kind} the service and EC2 said {states}")
    return seconds


def show_times(figures, measured, target):
    figures.show("mean time, s", measured.mean)
    figures.show("limit, s", measured.limit)
    figures.show("mean time over the limit", measured.mean / measured.limit, at_most=target)


async def _attach_then_detach(figures, options, folder, count, *, at_once):
    ec2 = Ec2Sim(seed=options.seed, attach_seconds=(1, 4), detach_seconds=(1, 4))
    pairs = [(ec2.add_volume(), ec2.add_instance()) for _ in range(count)]
    with deployed(ec2, folder, on_postgres=options.postgres, far=options.far) as deployment:
        for kind, rest in (("attach", 0), ("detach", REST)):
            await asyncio.sleep(rest)
            figures.heading(f"{count} {kind}es {'at once' if at_once else 'one after another'}")
            measured = await measure(deployment, kind, pairs, at_once=at_once)
            show_times(figures, measured, BURST_TARGET if at_once else LONE_TARGET)
            reads = Counter(describes(measured.calls))
            figures.show("calls throttled", throttled(measured.calls), at_most=0)
            per_request = reads.total() / count
            figures.show("Describes per request", per_request, at_most=1 if at_once else None)
            figures.show(
                "busiest Describe, calls a second",
                max(reads.values()) / measured.elapsed,
                at_most=ec2.buckets["DescribeVolumes"].rate / 4,
            )


async def lone(figures, options, folder):
    await _attach_then_detach(figures, options, folder, options.lone, at_once=False)


async def burst(figures, options, folder):
    await _attach_then_detach(figures, options, folder, options.burst, at_once=True)


def main():
    parts = {"lone": lone, "burst": burst}
    parser = parser_for(__doc__, parts)
    parser.add_argument("--lone", type=between(1, 200), default=12, help="requests; default 12")
    parser.add_argument("--burst", type=between(1, 1000), default=200, help="requests; default 200")
    add_simulator_options(parser)
    run(parser, parts)


if __name__ == "__main__":
    main()
