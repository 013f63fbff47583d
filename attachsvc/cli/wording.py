"""The service's advice names fields of the API. A command's reader needs its flags instead."""

_FLAGS = {
    "detach with ignore_mounted": "detach with --ignore-mounted",
    "force and ignore_mounted need a reason": "--force and --ignore-mounted need --reason",
    "or force the detach": "or detach with --force",
    "`backups=false`": "--no-backups",
    "restore with foreign": "restore with --foreign",
    "restore without abandon": "restore without --abandon",
    "restore with stop": "restore with --stop",
    "restore without stop": "restore without --stop",
    "with stop, ": "with --stop, ",
    "or use abandon": "or use --abandon",
    "attach with restore": "attach with --restore",
}


def with_flags(advice: str) -> str:
    for fields, flags in _FLAGS.items():
        advice = advice.replace(fields, flags)
    return advice
