import argparse
import gc
import multiprocessing
import os
import sys
import traceback
from functools import partial

import tests.conftest  # noqa: F401 (seals the environment)
from tests.simulation.mutants import MUTANTS, applied, remember_seed
from tests.simulation.run import Verdict, run
from tests.simulation.speed.database import quick_database

_BATCH = 50


def run_batch(seeds):
    with quick_database() as database:
        return [_run_or_explain(database, seed) for seed in seeds]


def _run_or_explain(database, seed):
    try:
        return run(database, seed)
    except Exception as error:  # the other seeds are still worth running
        return Verdict(seed, traceback.format_exception_only(error), [], 0, 0)


def search(seeds, jobs):
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    failed = requests = restarts = 0
    with multiprocessing.Pool(jobs, gc.freeze) as pool:
        for verdict in (each for batch in pool.imap(run_batch, batches) for each in batch):
            requests, restarts = requests + verdict.requests, restarts + verdict.restarts
            failed += bool(verdict.failures)
            for each in verdict.failures:
                print(f"seed {verdict.seed}: {each[:300]}", flush=True)
    each = (os.times().children_user + os.times().children_system) / len(seeds)
    print(f"{len(seeds)} seeds, {requests} requests, {restarts} restarts: {failed} failed")
    print(f"A seed took {each:.3f} s of processor time.")
    return failed > 0


def replay(seed, mutant):
    with quick_database() as database, applied(mutant):
        verdict = run(database, seed, narrated=True)
    print(*verdict.lines, *(verdict.failures or ["nothing was broken"]), sep="\n")
    return bool(verdict.failures)


def find_seeds(names, seeds):
    """Keep each mutant's seed if it still catches it, and otherwise store the first that does."""
    survivors = 0
    with quick_database() as database:
        for mutant in (MUTANTS[name] for name in names):
            seed = next(filter(partial(mutant.is_caught, database), (mutant.seed, *seeds)), None)
            if seed is None:
                survivors += 1
                print(f"{mutant.name}: none of {len(seeds)} seeds catches it", flush=True)
            else:
                remember_seed(mutant.name, seed)
                print(f"{mutant.name}: seed {seed}", flush=True)
    return survivors > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--seed", type=int, help="replay this one, and print its story")
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--find-seeds", action="store_true", help="give each mutant a seed that catches it"
    )
    parser.add_argument("--mutant", choices=MUTANTS, help="with --seed or --find-seeds: this one")
    given = parser.parse_args()
    chosen = range(given.first, given.first + given.seeds)
    if given.find_seeds:
        sys.exit(find_seeds([given.mutant] if given.mutant else MUTANTS, chosen))
    if given.seed is not None:
        sys.exit(replay(given.seed, MUTANTS.get(given.mutant)))
    if given.mutant:
        parser.error("--mutant needs --seed or --find-seeds")
    sys.exit(search(chosen, given.jobs))
