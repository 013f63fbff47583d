"""Faults put into the service on purpose, to show that the checks find them.

seeds.json holds a seed that catches each. A change to the service or to the stories can
shift them; `python -m tests.simulation --find-seeds` then finds new ones.
"""

from tests.simulation.mutants import attachments, data, queue, restores, volumes  # noqa: F401 (they register themselves)
from tests.simulation.mutants.registry import MUTANTS, applied, remember_seed

__all__ = ["MUTANTS", "applied", "remember_seed"]
