"""A workload's hooks, and what the agent remembers of them."""

from dataclasses import dataclass, field

DEFAULT_HOOK_TIMEOUT = 300.0


@dataclass(frozen=True, slots=True)
class Hooks:
    """The commands of a workload's file. One that it lacks has no words."""

    start: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    timeout: float = DEFAULT_HOOK_TIMEOUT


@dataclass(frozen=True, slots=True)
class HookState:
    """One workload's hooks, which outlast its file, and how they have left its program."""

    hooks: Hooks = Hooks()
    # The mounts and stops since `start` last succeeded. A count, so that one that happens while
    # `start` is running is not taken as dealt with.
    starts_owed: int = 0
    stopped: bool = False  # `stop` has succeeded, and nothing was mounted or started since


@dataclass(frozen=True, slots=True)
class HookRecord:
    workloads: dict[str, HookState] = field(default_factory=dict)
