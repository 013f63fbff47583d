"""What every part of the service works with."""

from dataclasses import dataclass
from random import Random

from attachsvc.clock import Clock
from attachsvc.control.observe.observer import Observer
from attachsvc.control.tasks import Tasks
from attachsvc.core.attachment.steps import Rules
from attachsvc.core.volume.classes import Classes
from attachsvc.ec2.gateway import Ec2
from attachsvc.metrics import Metrics
from attachsvc.settings import Settings
from attachsvc.store.store import Store

_GENERATION_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"


@dataclass(frozen=True, slots=True)
class Dependencies:
    settings: Settings
    rules: Rules
    clock: Clock
    random: Random
    metrics: Metrics
    tasks: Tasks
    store: Store
    ec2: Ec2
    observer: Observer
    classes: Classes

    def new_job_id(self) -> str:
        return f"job-{self.random.getrandbits(68):017x}"

    def new_generation(self) -> str:
        return "".join(self.random.choices(_GENERATION_LETTERS, k=12))
