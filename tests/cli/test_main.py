import subprocess
import sys
from importlib.metadata import version

import pytest
from structlog.testing import capture_logs

from attachsvc.settings import Settings
from tests.support.environment import free_port

VOLUME, INSTANCE = "vol-0123456789abcdef0", "i-0123456789abcdef0"


@pytest.fixture
def nowhere(monkeypatch):
    monkeypatch.setenv("ATTACHSVC_URL", url := f"http://127.0.0.1:{free_port()}")
    return url


def test_importing_it_loads_nothing_of_the_server():
    code = "import sys, attachsvc.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    heavy = {
        "attachsvc.service.server",
        "attachsvc.service.doctor",
        "sqlalchemy",
        "fastapi",
        "botocore",
        "moto",
    }
    assert "typer" in loaded and not heavy.intersection(loaded)


def test_version(run):
    assert run("--version").out == f"attachsvc {version('attachsvc')}\n"


def test_completion(run, monkeypatch):
    monkeypatch.setenv("_ATTACHSVC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "attachsvc detach --ig")
    monkeypatch.setenv("COMP_CWORD", "2")

    assert run().out.split() == ["--ignore-mounted"]


def test_serve_describes_every_setting(run):
    text = "".join(run("serve", "--help").out.split())

    for name in Settings.model_fields.keys() - {"classes"}:  # tables, which no flag could spell
        field = Settings.model_fields[name]
        assert f"--{name.replace('_', '-')}" in text
        assert "".join(field.description.split()) in text
    assert "Default:8470" in text and "Default:30d" in text


def test_serve_takes_flags_before_variables_before_the_file(run, monkeypatch, tmp_path):
    (config := tmp_path / "settings.toml").write_text("port = 1\ncache_size = 1\nmax_events = 1")
    monkeypatch.setenv("ATTACHSVC_PORT", "2")
    monkeypatch.setenv("ATTACHSVC_CACHE_SIZE", "2")
    monkeypatch.setenv("ATTACHSVC_PROT", "4")
    served, levels = [], []
    monkeypatch.setattr("attachsvc.service.server.serve", served.append)
    monkeypatch.setattr("attachsvc.common.logs.configure_logging", levels.append)

    with capture_logs() as logs:
        run("serve", "--config", config, "--port", 3, "--settle-time", "2m", "--behind-proxy")

    (settings,) = served
    assert (settings.port, settings.cache_size, settings.max_events) == (3, 2, 1)
    assert (settings.settle_time, settings.behind_proxy, levels) == (120, True, ["info"])
    assert [each["variable"] for each in logs] == ["ATTACHSVC_PROT"]


def test_the_demo_logs_only_trouble(run, monkeypatch):
    calls = []
    monkeypatch.setattr("attachsvc.common.logs.configure_logging", calls.append)
    monkeypatch.setattr("attachsvc.demo.run_demo", calls.append)

    run("demo", "--port", 9000)

    assert calls == ["warning", 9000]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve", "--port", "http"], "--port"),
        (["serve", "--config", "/no/such\x1b[2J.toml"], "/no/such\\x1b[2J.toml"),
        (["attach", INSTANCE, VOLUME], "it is a"),
        (["detach", VOLUME, ""], "'' is not an instance id"),
        (["reconcile", ""], "'' is not an instance id"),
        (["quarantine", "list", ""], "'' is not an instance id"),
        (["events", "--volume", ""], "'' is not a volume id"),
        (["pause", "--reason", "caf\udce9"], "not valid UTF-8"),
        (["status", "--url", "localhost:8470"], "https://HOST:PORT"),
        (["status", "--token-file", "/no/such"], "cannot read token_file"),
        (["status", "--url", "https://127.0.0.1:9", "--ca-file", "/no/such"], "ca_file"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(run, nowhere, arguments, cause):
    done = run(*arguments)

    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err


@pytest.mark.parametrize("value", ["soon", "-1", "nan", "9" * 400])
def test_a_bad_duration_names_its_flag(run, nowhere, value):
    for flag, command in {"--timeout": ["detach", VOLUME], "--since": ["events"]}.items():
        done = run(*command, flag, value)
        assert done.code == 2 and flag in done.err


@pytest.mark.parametrize(
    "command",
    [
        ["detach", VOLUME, "--timeout"],
        ["events", "--since"],
        ["token", "create", "--role", "admin", "--expires-in"],
        ["serve", "--queue-timeout"],
    ],
    ids=lambda command: command[-1],
)
def test_a_capital_m_is_refused_with_its_flag_and_the_fix(run, nowhere, command):
    done = run(*command, "6M")

    assert done.code == 2 and command[-1] in done.err and "write 6min or 180d" in done.err


def test_a_service_that_is_away_is_exit_4(run, nowhere):
    done = run("status", "--json")

    assert (done.code, done.json["code"]) == (4, "unavailable")
    assert nowhere in done.err


@pytest.mark.slow
def test_no_token_or_too_small_a_role_is_exit_5(cli, monkeypatch, tmp_path):
    (viewer := tmp_path / "token").write_text(cli("token", "create", "--role", "viewer").out)
    monkeypatch.delenv("ATTACHSVC_TOKEN")

    anonymous = cli("status")

    assert anonymous.code == 5 and "--token-file" in anonymous.err
    assert cli("status", "--token-file", viewer).code == 0
    assert cli("pause", "--token-file", viewer).code == 5
