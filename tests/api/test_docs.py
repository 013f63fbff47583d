"""The API's reference pages say what the service does."""

import json
import re
from pathlib import Path

from attachsvc import wire
from attachsvc.common.errors import Code
from attachsvc.service import server
from attachsvc.service.api.intake import connection, limits
from attachsvc.service.control.requests.attachments import MOST_PER_INSTANCE
from attachsvc.settings import Settings
from tests.api.deployment import pair

ROOT = Path(__file__).parents[2]
NAMES = ("api", "events", "python-client")
PAGE = "\n".join((ROOT / f"docs/reference/{name}.md").read_text() for name in NAMES)
SPEC = json.loads((ROOT / "openapi/openapi.json").read_text())


def table(heading):
    section = PAGE.split(f"# {heading}\n")[1].split("\n#")[0].replace("`", "")
    rows = [line[1:-1].split("|") for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows[2:]]


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_routes_and_their_roles():
    def least(roles):
        person = next(each for each in ("anyone", "viewer", "operator", "admin") if each in roles)
        return f"{person}, agent" if "agent" in roles else person

    served = {
        f"{method.upper()} {path}".replace("{instance_id}", "{i}").replace(
            "{volume_id}", "{v}"
        ): least(operation.get("x-roles", ["anyone"]))
        for path, operations in SPEC["paths"].items()
        for method, operation in operations.items()
    }

    assert {route: role for route, _, role in table("Routes")} == served


def test_the_codes_and_the_states():
    documented = {code: int(status) for status, code, _ in table("Errors")}

    assert documented == {code: wire.status_of(code) for code in Code}
    assert tuple(state for state, _ in table("States")) == wire.STATES


def test_the_limits():
    default = {name: field.default for name, field in Settings.model_fields.items()}
    schemas = SPEC["components"]["schemas"]
    reason = schemas["PauseRequest"]["properties"]["reason"]

    documented = [
        [float(each.replace(",", "")) for each in re.findall(r"\d[\d,.]*", limit.split(";")[0])]
        for _, limit, _ in table("Limits")
    ]

    assert documented == [
        [wire.MAX_BODY_BYTES / 1024],
        [connection.MAX_HEAD_BYTES / 1024, connection.MAX_HEADERS],
        [server._KEEP_ALIVE],
        [connection.MAX_STALL],
        [],
        [wire.MAX_WAIT],
        [wire.MAX_PAGE],
        [schemas["ReportRequest"]["properties"]["mounted"]["maxItems"]],
        [schemas["ClaimRequest"]["properties"]["tags"]["maxProperties"]],
        [reason["maxLength"]],
        [default["caller_rate"], limits.BURST_SECONDS],
        [default["agent_rate"], limits.BURST_SECONDS],
        [default["agent_ec2_rate"], limits.AGENT_EC2_BURST],
        [default["max_waiting"]],
        [limits.AGENT_WAITING],
        [default["max_unfinished"]],
        [MOST_PER_INSTANCE],
        [*limits.GUESSES],
        [*limits.LOGINS],
        [*limits.RECORDED_REFUSALS],
    ]


def test_the_sample_reply(admin, ec2):
    sample = json.loads(block("json"))
    instance, volume = ec2.add_instance(), ec2.add_volume()

    reply = admin.put(pair(instance, volume)).json()

    differing = {name for name in sample | reply if sample.get(name, ...) != reply.get(name, ...)}
    assert differing == {"instance_id", "volume_id", "by_id_path", "generation", "updated_at"}


def test_the_python_example(api, ec2, capsys):
    instance = ec2.add_instance()
    given = {"url": api.service.url, "token": api.token("operator"), "volume": ec2.add_volume()}

    exec(block("python"), given | {"instance": instance, "other_instance": ec2.add_instance()})

    assert capsys.readouterr().out == f"attached /dev/xvdaa\nheld by {instance}\ndetached\n"
