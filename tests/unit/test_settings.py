import re
from pathlib import Path

import pytest

from attachsvc.common.errors import SetupError
from attachsvc.service.store.sql.database import Database
from attachsvc.settings import ClientSettings, Settings, load_settings

DOCS = Path(__file__).parents[2] / "docs/reference/settings.md"


@pytest.fixture
def config(tmp_path):
    def config(content):
        path = tmp_path / "settings.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return config


def test_a_flag_comes_before_a_variable_and_that_before_the_file(config, monkeypatch):
    file = config('port = 1\nsettle_time = 1\nattach_timeout = "2m"')
    monkeypatch.setenv("ATTACHSVC_PORT", "2")
    monkeypatch.setenv("ATTACHSVC_SETTLE_TIME", "90s")

    settings = load_settings(Settings, {"port": "3", "host": None}, file)

    assert (settings.port, settings.settle_time, settings.attach_timeout) == (3, 90, 120)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_is_read_as_editors_save_it(config, encoding, newline):
    file = config(newline.join(["auth = false", "[instance_tags]", 'team = "é"']).encode(encoding))

    settings = load_settings(Settings, {}, file)

    assert (settings.auth, settings.instance_tags) == ("off", {"team": "é"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("setle_time = 1", "did you mean settle_time"),
        ("count = 3", "'count' is not a setting; it is a key of a class"),
        ('settle_time = "soon"', "settle_time in .*neither seconds nor a duration"),
        ("settle_time = nan", "settle_time in"),
        ("settle_time = true", "settle_time in"),
        ("port = 70000", "port in"),
        ("port = ", "not valid TOML"),
        ("port = 1\nhost =\u00a0'x'", "line 2 holds a no-break space"),
        ("```toml\nport = 1\n```", "line 1 holds a Markdown fence"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ('audience = "my fleet"', "audience in .*ASCII letters, digits .* not 'my fleet'"),
        ('[classes.db]\nsize = "1GiB"\nmax_volumes = "3"', "max_volumes in .*without quotes"),
        (b"host = '\xe9'", "not UTF-8"),
        ('instance_tags = "db"', "expected key=value"),
        ('device_names = ["/dev/sdf", "xvdf"]', "listed twice"),
        ('host = "0.0.0.0"', "plain HTTP"),
        ('host = "0.0.0.0"\nauth = "off"', "only on a loopback address"),
        ('tls_cert = "cert.pem"', "go together"),
    ],
)
def test_a_mistake_is_named(config, content, cause):
    with pytest.raises(SetupError, match=cause):
        load_settings(Settings, {}, config(content))


def test_a_password_is_refused_as_a_flag():
    with pytest.raises(SetupError, match="holds a password") as caught:
        load_settings(Settings, {"database": "postgresql://u:hunter2@db/x"})
    assert "hunter2" not in str(caught.value)


def test_the_default_database_is_in_the_state_folder_whatever_its_name(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/state 100%41?")

    assert Database(Settings().database).path == Path("/state 100%41?/attachsvc/state.db")


def test_the_docs_list_every_setting_and_its_numeric_default():
    rows = dict(re.findall(r"^\| `(\w+)` \| ([^|]*)\|", DOCS.read_text(), re.MULTILINE))
    fields = Settings.model_fields | ClientSettings.model_fields

    assert rows.keys() == fields.keys()
    numeric = {name for name, each in fields.items() if type(each.default) in (int, float)}
    documented = {name: rows[name].strip("` ") for name in numeric}
    assert load_settings(Settings, documented) == Settings()
