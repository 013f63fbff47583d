"""What users' scripts rely on, outside HTTP. `python -m tests.release.surface` prints it.

The surface is a table from the name of a thing to what a user can count on about it.
"""

import enum
import inspect
import json

import typer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import attachsvc
from attachsvc import cli
from attachsvc.cli.exits import ExitCode, exit_code_of
from attachsvc.common.errors import SetupError
from attachsvc.settings import ClientSettings, Settings

_VARIES_BY_MACHINE = {"database"}


def surface():
    commands = _commands(typer.main.get_command(cli.app), "attachsvc")
    return to_jsonable_python(dict([*commands, *_settings(), *_exports(), *_exit_codes()]))


def breaking_changes(released, present):
    faults = []
    for name, promises in released.items():
        if name not in present:
            faults.append(f"{name} is gone")
            continue
        for aspect, before in promises.items():
            now = present[name].get(aspect)
            if not _KEEPS.get(aspect, _same)(before, now):
                faults.append(f"{name}: {aspect} was {before!r}, and is {now!r}")
    return faults


def _same(before, now):
    return before == now


_KEEPS = {
    "choices": lambda before, now: now is None or set(before) <= set(now),
    "required": lambda before, now: set(now) <= set(before),
    "in order": lambda before, now: now[: len(before)] == before,
    "least": lambda before, now: now is None or (before is not None and now <= before),
    "most": lambda before, now: now is None or (before is not None and now >= before),
}


def _commands(command, words):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    required = [each.opts[0] for each in options if each.required]
    required += [f"argument {n}" for n, each in enumerate(arguments, 1) if each.required]
    yield words, {"required": required}
    for place, each in enumerate(arguments, 1):
        yield f"{words} argument {place}", _value_of(each)
    for each in options:
        for flag in (*each.opts, *each.secondary_opts):
            yield f"{words} {flag}", {"switch": each.is_flag} | _value_of(each)
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(each, f"{words} {name}")


def _value_of(parameter):
    promises = {} if parameter.default is None else {"default": parameter.default}
    kind = parameter.type_descriptor.annotation
    if isinstance(kind, enum.EnumType):
        promises["choices"] = list(kind)
    return promises


def _settings():
    for side, model in (("service", Settings), ("client", ClientSettings)):
        schemas = model.model_json_schema()["properties"]
        required = [name for name, field in model.model_fields.items() if field.is_required()]
        yield f"{side} settings", {"required": required, "prefix": model.model_config["env_prefix"]}
        for name, field in model.model_fields.items():
            schema = schemas[name]
            promises = {"choices": schema["enum"]} if "enum" in schema else {}
            if schema.get("type") in ("integer", "number"):
                promises["least"] = schema.get("minimum", schema.get("exclusiveMinimum"))
                promises["most"] = schema.get("maximum")
            if name not in _VARIES_BY_MACHINE:
                promises["default"] = field.get_default(call_default_factory=True)
            yield f"{side} setting {name}", promises


def _exports():
    for name in attachsvc.__all__:
        exported = getattr(attachsvc, name)
        yield f"export {name}", {}
        if issubclass(exported, BaseModel):
            yield from ((f"{name}.{field}", {}) for field in exported.model_fields)
        for member, value in vars(exported).items():
            if isinstance(value, property):
                yield f"{name}.{member}", {}
    for name, method in inspect.getmembers(attachsvc.Client, inspect.isfunction):
        if name.endswith("__") or not name.startswith("_"):
            yield from _signature(f"Client.{name}", method)
    yield from _signature("Error", attachsvc.Error.__init__)
    yield from ((f"Error.{name}", {}) for name in vars(attachsvc.Error("code", "detail")))
    yield from ((f"Code.{each.name}", {"value": each.value}) for each in attachsvc.Code)


def _signature(name, function):
    given = list(inspect.signature(function).parameters.values())[1:]
    named = [each for each in given if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    in_order = [each.name for each in named if each.kind is not each.KEYWORD_ONLY]
    required = [each.name for each in named if each.default is each.empty]
    yield f"{name}()", {"in order": in_order, "required": required}
    for each in named:
        default = {} if each.default is each.empty else {"default": each.default}
        yield f"{name}({each.name})", default


def _exit_codes():
    yield from ((f"exit code {each.name}", {"value": each.value}) for each in ExitCode)
    yield "exit code for bad settings", {"value": exit_code_of(SetupError("any"))}
    for code in attachsvc.Code:
        yield f"exit code for {code}", {"value": exit_code_of(attachsvc.Error(code, "any"))}


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in surface().items())
    print("{", ",\n".join(lines), "}", sep="\n")
