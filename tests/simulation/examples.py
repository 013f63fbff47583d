"""The stored seeds that show each occurrence that the stories must hold."""

import json
from pathlib import Path

from tests.simulation import occurrences
from tests.simulation.run import run

_SEEDS = Path(__file__).with_name("examples.json")
NAMES = [*occurrences.OF_ATTACHMENTS, *occurrences.OF_VOLUMES]


def seed_of(name):
    return json.loads(_SEEDS.read_text()).get(name, 0)


def find_seeds(database, seeds):
    """Keep each seed that still shows its example, and store the first that shows each other one.

    Returns the names of those that none of the seeds shows.
    """
    stored = json.loads(_SEEDS.read_text())
    missing = {name for name in NAMES if name not in _shown_by(database, seed_of(name))}
    for seed in seeds:
        if not missing:
            break
        shown = missing & _shown_by(database, seed)
        stored |= dict.fromkeys(shown, seed)
        missing -= shown
    kept = {name: stored[name] for name in NAMES if name in stored}
    _SEEDS.write_text(json.dumps(kept, indent=2) + "\n")
    return sorted(missing)


def _shown_by(database, seed):
    verdict = run(database, seed)
    return set() if verdict.failures else verdict.occurred
