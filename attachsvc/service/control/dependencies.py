"""What every part of the service works with."""

from dataclasses import dataclass
from random import Random

from attachsvc.service.clock import Clock
from attachsvc.service.control.observe.observer import Observer
from attachsvc.service.control.tasks import Tasks
from attachsvc.service.core.attachment.steps import Rules
from attachsvc.service.core.dataset.classes import Classes, VolumeClass
from attachsvc.service.ec2.gateway import Ec2
from attachsvc.service.metrics import Metrics
from attachsvc.service.store.store import Store
from attachsvc.settings import Settings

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


def classes_in(settings: Settings) -> Classes:
    """The settings file's classes, as the values that the core takes."""
    return {
        name: VolumeClass(
            name,
            size_gib=each.size,
            max_size_gib=each.max_size,
            groups=tuple(each.groups),
            **each.model_dump(exclude={"size", "max_size", "groups"}),
        )
        for name, each in settings.classes.items()
    }
