"""How `doctor` and `agent doctor` show what they found."""

from collections.abc import Sequence

import typer

from attachsvc.cli.exits import ExitCode
from attachsvc.cli.output import say, show_json, show_table
from attachsvc.common.findings import Finding, Verdict


def show_findings(
    findings: Sequence[Finding], as_json: bool, *, if_passed: str, if_failed: str
) -> None:
    """Exits with 1 if a check failed. `{checks}` in `if_failed` stands for their names."""
    failed = dict.fromkeys(each.check for each in findings if each.verdict is Verdict.FAILED)
    if as_json:
        show_json({"ok": not failed, "findings": findings})
    else:
        show_table((each.verdict, each.check, each.detail) for each in findings)
        say()
        say(if_failed.format(checks=", ".join(failed)) if failed else if_passed)
    if failed:
        raise typer.Exit(ExitCode.FAILED)
