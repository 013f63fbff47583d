"""How long a claim takes whose volume has to be created first.

  lone    one claim after another; 2 minutes
  burst   all the claims at once; 1 minute

Each claim is an agent's, with a class, and finds no free volume. The limit is EC2's own time: half
a write's round trip and a transition for the creation and again for the attach, and in a burst the
wait for EC2's token buckets. Transitions take 1 to 4 s, and all else is as in `benchmarks.speed`.
"""

import asyncio
import time
from statistics import mean

from attachsvc.common.tags import GROUP_TAG
from benchmarks.deployment import WRITE_ROUND_TRIP, deployed, describes, throttled
from benchmarks.figures import add_simulator_options, between, parser_for, require, run
from tests.support.ec2sim import Ec2Sim

LONE_TARGET = 1.15
SETTINGS = """
[classes.cache]
groups = ["ci"]
size = "10GiB"
max_volumes = 1000
"""


def _through(bucket, arrivals):
    """When each of these calls can be made at the earliest, in the order of their arrival."""
    first_to_last, tokens, now = [], bucket.burst, 0
    for arrival in sorted(arrivals):
        tokens = min(bucket.burst, tokens + max(0, arrival - now) * bucket.rate)
        now = max(now, arrival) + max(0, 1 - tokens) / bucket.rate
        tokens = max(0, tokens - 1)
        first_to_last.append(now)
    return first_to_last


def least_mean_time(ec2, *, at_once):
    """Of creating and attaching the volumes that calls have made, with the same transitions."""
    creations = []
    for volume in ec2.made_volumes():
        began, available, *_ = ec2.changed_at(volume)
        creations.append(WRITE_ROUND_TRIP / 2 + available - began)
    attach = WRITE_ROUND_TRIP / 2 + mean(each.seconds for each in ec2.transitions)
    if not at_once:
        return mean(creations) + attach
    sent = _through(ec2.buckets["CreateVolume"], [0] * len(creations))
    created = map(sum, zip(sent, creations, strict=True))
    return mean(_through(ec2.buckets["AttachVolume"], created)) + attach


async def _claim(deployment, instance, token):
    path, began = f"/v1/instances/{instance}/claims/cache?wait=300", time.monotonic()
    with deployment.caller(token) as caller:
        answer = await caller.request("PUT", path, {"tags": {"pool": "cache"}, "class": "cache"})
    seconds = time.monotonic() - began
    truth = deployment.ec2.attachment(answer.ok()["volume_id"], instance)
    require(truth and truth.state == "attached", f"EC2 does not bear out {answer.json()}")
    return seconds


async def _measure(figures, options, folder, count, *, at_once):
    ec2 = Ec2Sim(seed=options.seed, create_seconds=(1, 4), attach_seconds=(1, 4))
    instances = [ec2.add_instance(tags={GROUP_TAG: "ci"}) for _ in range(count)]
    (config := folder / "settings.toml").write_text(SETTINGS)
    figures.heading(f"{count} claims that create, {'at once' if at_once else 'one after another'}")
    with deployed(
        ec2, folder, on_postgres=options.postgres, far=options.far, config=config
    ) as deployment:
        tokens = deployment.agent_tokens(instances)
        (await deployment.request("POST", "/v1/reconcile")).ok()  # the first sweep is over
        before, claims = len(ec2.calls), (_claim(deployment, e, tokens[e]) for e in instances)
        times = await asyncio.gather(*claims) if at_once else [await each for each in claims]
    made = len(ec2.made_volumes())
    require(made == count, f"{made} volumes were made for {count} claims")
    limit = least_mean_time(ec2, at_once=at_once)
    figures.show("mean time, s", mean(times))
    figures.show("limit, s", limit)
    target = None if at_once else LONE_TARGET
    figures.show("mean time over the limit", mean(times) / limit, at_most=target)
    figures.show("calls throttled", throttled(ec2.calls), at_most=0)
    figures.show("Describes for each claim", len(describes(ec2.calls[before:])) / count)


async def lone(figures, options, folder):
    await _measure(figures, options, folder, options.lone, at_once=False)


async def burst(figures, options, folder):
    await _measure(figures, options, folder, options.burst, at_once=True)


def main():
    parts = {"lone": lone, "burst": burst}
    parser = parser_for(__doc__, parts)
    parser.add_argument("--lone", type=between(1, 200), default=16, help="claims; default 16")
    parser.add_argument("--burst", type=between(1, 1000), default=200, help="claims; default 200")
    add_simulator_options(parser)
    run(parser, parts)


if __name__ == "__main__":
    main()
