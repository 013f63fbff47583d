"""`serve` says in one line why it cannot start, and leaves what it found as it was."""

import contextlib
import socket
import sqlite3

import pytest

from attachsvc.service.store.sql.database import Database
from tests.e2e.certificates import certificate
from tests.support.environment import CLOSED_PORT, sealed_environment
from tests.support.process import run_here


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def refusal(state, monkeypatch):
    """The port is taken and is tried last, so `serve` cannot start even if a check is missing."""
    monkeypatch.setattr("attachsvc.common.logs.configure_logging", lambda level: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:

        def refusal(*flags, without=(), **variables):
            env = sealed_environment(port=taken.getsockname()[1], database=f"sqlite:///{state}")
            env = {key: value for key, value in (env | variables).items() if key not in without}
            done = run_here("serve", *flags, env=env)
            assert done.returncode == 2
            [line] = done.stderr.splitlines()
            return line

        yield refusal


@pytest.fixture
def used(state, refusal):
    """A database that a service has set up for us-east-1."""
    assert "cannot listen" in refusal()
    return state


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        (["--settle-time", "soon"], {}, "--settle-time: 'soon' is neither seconds nor"),
        ([], {"ATTACHSVC_PORT": "70000"}, "ATTACHSVC_PORT: Input should be less than"),
        (["--database", "mysql://db/x"], {}, "database must be sqlite:///PATH or postgresql://"),
        (["--database", "sqlite://"], {}, "database must be sqlite:///PATH"),
        (["--config", "/no/such.toml"], {}, "/no/such.toml: No such file"),
        (["--host", "0.0.0.0"], {}, "plain HTTP on '0.0.0.0' would expose tokens"),
        (["--auth", "off", "--behind-proxy"], {}, "auth=off is accepted only on a loopback"),
        (["--tls-cert", "cert.pem"], {}, "tls_cert and tls_key go together"),
        ([], {"AWS_PROFILE": "nobody"}, "profile (nobody) could not be found"),
        ([], {"AWS_DEFAULT_REGION": "us east"}, "us east"),
    ],
)
def test_a_bad_setting(refusal, state, flags, variables, cause):
    assert cause in refusal(*flags, **variables)
    assert not state.exists()


def test_a_misspelled_key_in_the_settings_file(refusal, tmp_path):
    (tmp_path / "service.toml").write_text('setle_time = "5s"\n')

    assert "did you mean settle_time?" in refusal("--config", tmp_path / "service.toml")


def test_no_region(refusal):
    assert "set AWS_REGION" in refusal(without=["AWS_DEFAULT_REGION"])


def test_no_credentials(refusal):
    assert "no AWS credentials" in refusal(without=["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])


def test_a_port_in_use(refusal):
    said = refusal()

    assert "cannot listen on 127.0.0.1:" in said
    assert "already in use" in said


@pytest.mark.slow
def test_a_database_that_another_service_has(refusal, used):
    with contextlib.closing(Database(f"sqlite:///{used}")) as other:
        other.lock_for_serving()

        assert f"{used} is locked: another attachsvc is serving" in refusal()


@pytest.mark.slow  # it waits out SQLite's five seconds
def test_a_database_that_another_program_is_writing_to(refusal, used):
    with contextlib.closing(sqlite3.connect(used)) as other:
        other.execute("BEGIN IMMEDIATE")

        assert "locked; another program is writing to it" in refusal()


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda whole: b"not a database at all\n" * 100, id="another file"),
        pytest.param(lambda whole: whole[: len(whole) // 2], id="cut short"),
        pytest.param(lambda whole: whole[:4096].ljust(len(whole), b"\xa5"), id="overwritten"),
    ],
)
def test_a_corrupt_database(refusal, used, damage):
    used.write_bytes(damaged := damage(used.read_bytes()))

    said = refusal()

    assert f"{used} cannot be used: it is corrupt" in said
    assert "use a sound backup" in said
    assert used.read_bytes() == damaged


def test_a_database_from_a_newer_release(refusal, used):
    execute(used, "UPDATE alembic_version SET version_num = '9999'")
    before = used.read_bytes()

    assert "is from a newer release" in refusal()
    assert used.read_bytes() == before


def test_another_programs_database(refusal, state):
    execute(state, "CREATE TABLE invoices (id)")

    assert "is not attachsvc's: it has a table 'invoices'" in refusal()


@pytest.mark.slow
def test_a_database_of_another_region(refusal, used):
    said = refusal(AWS_REGION="eu-west-1")

    assert "belongs to the region us-east-1, but the service is set to eu-west-1" in said


def test_a_database_path_that_cannot_be_a_file(refusal, tmp_path):
    (tmp_path / "file").touch()

    for path in (tmp_path / "file/state.db", tmp_path):
        assert f"{path} cannot be used" in refusal("--database", f"sqlite:///{path}")


def test_postgresql_unreachable(refusal):
    pytest.importorskip("psycopg", reason="needs the extra `postgres`")

    said = refusal(ATTACHSVC_DATABASE=f"postgresql://me:hunter2@127.0.0.1:{CLOSED_PORT}/fleet")

    assert f"127.0.0.1:{CLOSED_PORT}/fleet cannot be used" in said
    assert "Connection refused" in said
    assert "hunter2" not in said


def test_postgresql_with_a_wrong_password_or_name(refusal, postgres):
    wrong_password = f"postgresql://attachsvc:hunter2@127.0.0.1:{postgres.start().port}/postgres"

    assert "password authentication failed" in refusal(ATTACHSVC_DATABASE=wrong_password)
    assert '"nowhere" does not exist' in refusal(ATTACHSVC_DATABASE=postgres.url("nowhere"))


def test_bad_tls_files(refusal, tmp_path):
    cert, key = certificate(tmp_path / "one")
    _, other_key = certificate(tmp_path / "other")
    locked_cert, locked_key = certificate(tmp_path / "locked", passphrase=b"secret")

    assert "No such file" in refusal("--tls-cert", cert, "--tls-key", tmp_path / "missing")
    for files in ((key, cert), (cert, other_key), (locked_cert, locked_key)):
        said = refusal("--tls-cert", files[0], "--tls-key", files[1])
        assert f"{files[1]}: they must be a PEM certificate chain and its unencrypted key" in said
