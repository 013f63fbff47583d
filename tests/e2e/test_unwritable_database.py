"""A database that takes no writes shows in /readyz, the gauge and doctor, until it does again."""

import contextlib
import json
import resource
import subprocess

import httpx2
import pytest

from tests.support import host as hosts
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.environment import eventually
from tests.support.process import ServiceProcess

pytestmark = pytest.mark.slow


@pytest.fixture
def serve(tmp_path):
    with SimServer(Ec2Sim()) as server, contextlib.ExitStack() as stack:
        yield lambda database: stack.enter_context(
            ServiceProcess(server.url, tmp_path, database=database, auth="off")
        )


@pytest.fixture
def small_disk(tmp_path):
    if not hosts.available():
        pytest.skip(hosts.SKIP_REASON)
    hosts.enter_private_mount_namespace()
    (folder := tmp_path / "small").mkdir()
    folder.chmod(0o777)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "small", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def call(service, method, path):
    return httpx2.request(method, service.url + path, trust_env=False)


def assert_unwell(service, cause, by_doctor=None):
    eventually(lambda: cause in call(service, "GET", "/readyz").text)
    assert call(service, "GET", "/readyz").status_code == 503
    assert "attachsvc_database_up 0.0" in call(service, "GET", "/metrics").text
    assert call(service, "GET", "/healthz").status_code == 200
    if by_doctor:
        findings = json.loads(service.run("doctor", "--json").stdout)["findings"]
        [found] = [each for each in findings if each["check"] == "database"]
        assert found["verdict"] == "failed" and by_doctor in found["detail"]


def assert_recovers(service):
    eventually(lambda: call(service, "GET", "/readyz").status_code == 200)
    assert "attachsvc_database_up 1.0" in call(service, "GET", "/metrics").text
    assert {call(service, "PUT", "/v1/pause").status_code for _ in range(6)} == {200}


def test_a_full_disk_shows_before_any_write_fails(small_disk, serve):
    service = serve(f"sqlite:///{small_disk}/state.db")
    with contextlib.suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(5 * 2**20))

    assert_unwell(service, "disk is full", by_doctor="disk is full")
    assert call(service, "PUT", "/v1/pause").status_code == 503

    (small_disk / "filler").unlink()
    assert_recovers(service)


def test_a_failure_that_only_a_write_shows(serve, tmp_path):
    service = serve(f"sqlite:///{tmp_path}/state.db")
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))

    assert call(service, "PUT", "/v1/pause").status_code == 503
    assert_unwell(service, "disk I/O error")

    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert_recovers(service)


@contextlib.contextmanager
def as_owner(url):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        yield connection.execute


def test_a_read_only_postgres(serve, postgres):
    service = serve(url := postgres.new_database())
    name = url.rpartition("/")[2]
    with as_owner(postgres.url()) as execute:
        execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

        assert_unwell(service, "read-only", by_doctor="read-only")

        execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert_recovers(service)


def test_a_postgres_whose_tables_cannot_grow(serve, postgres):
    service = serve(url := postgres.new_database())
    with as_owner(url) as execute:
        execute(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$"
        )
        execute("CREATE TRIGGER no_room BEFORE INSERT ON meta EXECUTE FUNCTION no_room()")

        assert_unwell(service, "No space left", by_doctor="No space left")

        execute("DROP TRIGGER no_room ON meta")
    assert_recovers(service)
