import argparse
import multiprocessing
import os
import sys

import tests.conftest  # noqa: F401 (seals the environment)
from tests.simulation.run import run
from tests.support.world import scratch_database

_BATCH = 25


def run_batch(seeds):
    with scratch_database() as database:
        return [run(database, seed) for seed in seeds]


def replay(seed):
    with scratch_database() as database:
        verdict = run(database, seed, narrate=True)
    print(*verdict.lines, verdict.failure or "nothing was broken", sep="\n")
    return verdict.failure is not None


def search(seeds, jobs):
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    failed = requests = kills = 0
    with multiprocessing.Pool(jobs) as pool:
        for verdict in (each for batch in pool.imap(run_batch, batches) for each in batch):
            requests, kills = requests + verdict.requests, kills + verdict.kills
            if verdict.failure:
                failed += 1
                print(f"seed {verdict.seed}: {verdict.failure[:200]}", flush=True)
    print(f"{len(seeds)} seeds, {requests} requests, {kills} restarts: {failed} failed")
    return failed > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--seed", type=int, help="replay this one, and print its story")
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    if given.seed is not None:
        sys.exit(replay(given.seed))
    sys.exit(search(range(given.first, given.first + given.seeds), given.jobs))
