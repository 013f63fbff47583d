"""The seeds that last caught each mutant and showed each example.

A change to the service can change what a seed does. So a stored seed only saves a search.
"""

import json
from itertools import chain, count, islice
from pathlib import Path

from tests.simulation.seeds import is_brief, kind_of, twist_of

_FILE = Path(__file__).with_name("stored_seeds.json")
_MOST_TRIES = 250  # what escapes so many stories needs a twist that suits it


def find(name, is_hit, *, kind, twist):
    """The first suitable seed that is a hit, if any. The stored one is tried first."""

    def suits(seed):
        if twist:
            return twist_of(seed) == twist and is_brief(seed)
        return kind_of(seed) == kind

    stored = json.loads(_FILE.read_text()).get(name, 0)
    others = islice(filter(suits, count()), _MOST_TRIES)
    return next(filter(is_hit, chain([stored], others)), None)


def remember(name, seed, all_names):
    seeds = json.loads(_FILE.read_text()) | {name: seed}
    kept = {each: seeds[each] for each in all_names if each in seeds}
    draft = _FILE.with_suffix(".new")  # other processes are reading the seeds
    draft.write_text(json.dumps(kept, indent=2) + "\n")
    draft.replace(_FILE)
