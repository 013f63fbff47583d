"""No unit, script or guide chowns or deletes a folder below which volumes may be mounted."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
HARMFUL_UNIT = "[Service]\nUser=attachsvc\nStateDirectory=attachsvc\n"


def test_nothing_that_is_shipped_or_documented_recurses_into_the_agents_folder():
    recursive = re.compile(
        r"^(State|Runtime|Cache|Logs|Configuration)Directory=attachsvc$"
        r"|^DynamicUser="
        r"|\b(chown|chmod|chgrp|rm) +(-\w*[rR]|--recursive)"
        r"|(--home-dir|mv -T) /var/lib/attachsvc(\s|$)",
        re.MULTILINE,
    )
    patterns = ("deploy/**/*", "packages/scripts/*", "docs/**/*.md", "Dockerfile", "*.yml")
    files = [path for each in patterns for path in ROOT.glob(each) if path.is_file()]

    assert recursive.search(HARMFUL_UNIT)
    assert [path for path in files if recursive.search(path.read_text())] == []
