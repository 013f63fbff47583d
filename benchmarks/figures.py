"""A benchmark's command line, and its figures set against their targets."""

import argparse
import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop


class Spoiled(Exception):
    """Something went wrong that makes the figures meaningless."""


def require(condition, otherwise):
    if not condition:
        raise Spoiled(otherwise)


class Figures:
    def __init__(self):
        self.missed = 0

    def heading(self, text):
        print(f"\n{text}", flush=True)

    def show(self, name, value, *, at_most=None, at_least=None):
        verdict = ""
        if at_most is not None or at_least is not None:
            met = value <= at_most if at_least is None else value >= at_least
            target = f"at most {at_most:g}" if at_least is None else f"at least {at_least:g}"
            verdict = f"{target:<14}{'ok' if met else 'MISSED'}"
            self.missed += not met
        number = f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"
        print(f"  {name:<52}{number:>10}  {verdict}".rstrip(), flush=True)


def between(low, high):
    """An argparse type: a whole number in that range."""

    def whole_number(text):
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return int(text)

    return whole_number


def parser_for(description, parts):
    parser = argparse.ArgumentParser(
        description=description,
        epilog="Exits with 1 if a target is missed, and with 2 if it could not measure.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; default all")
    return parser


def add_simulator_options(parser):
    parser.add_argument("--seed", type=int, default=0, help="of the transition times")
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    parser.add_argument("--far", action="store_true", help="PostgreSQL, 1 ms away")


def run(parser, parts):
    """Run the chosen parts, each an `async def part(figures, options, folder)`, and exit."""
    options, figures = parser.parse_args(), Figures()
    if unknown := [each for each in options.parts if each not in parts]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(parts)}")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    try:
        for name in options.parts or parts:
            with TemporaryDirectory(prefix="attachsvc-benchmark-") as folder:
                uvloop.run(parts[name](figures, options, Path(folder)))
    except Spoiled as error:
        parser.exit(2, f"could not measure: {error}\n")
    print(f"\nTargets missed: {figures.missed}")
    sys.exit(1 if figures.missed else 0)
