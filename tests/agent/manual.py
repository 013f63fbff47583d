"""What the agent's pages and the units in deploy/systemd say, for the tests that follow them."""

import configparser
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
NAMES = ("guides/install-agent", "guides/database", "reference/workloads", "reference/agent")
PAGE = "\n".join((ROOT / f"docs/{name}.md").read_text() for name in NAMES)
UNITS = ROOT / "deploy/systemd"
PROGRAM = "/usr/local/bin/attachsvc"


def files():
    """The text of each TOML file on the pages, by the path in its first line."""
    return dict(re.findall(r"```toml\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


def commands(heading):
    """The lines of the first shell block below the heading."""
    block = re.search(r"```sh\n(.*?)```", PAGE.split(f"# {heading}\n")[1], re.DOTALL)[1]
    return block.replace("\\\n", "").splitlines()


def service_section(unit, section="Service"):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string((UNITS / f"{unit}.service").read_text())
    return parser[section]
