"""The compose file's service as an ordinary process, with its variables and its health checks."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from attachsvc import Client
from tests.support.environment import eventually, sealed_environment
from tests.support.postgres import SKIP_REASON, Postgres, available
from tests.support.process import ServiceProcess

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def is_healthy(name, port, url):
    _, _, *words = SERVICES[name]["healthcheck"]["test"]
    words = [each.replace(f"http://127.0.0.1:{port}", url) for each in words]
    words = [each.replace("/opt/", f"{ROOT}/localstack/") for each in words]
    return subprocess.run([sys.executable, *words], capture_output=True).returncode == 0


@pytest.fixture
def database():
    with Postgres() as postgres:
        yield postgres.new_database()


@pytest.mark.skipif(not available(), reason=SKIP_REASON)
@pytest.mark.slow
def test_the_stack_finds_the_seeded_instances_and_attaches(localstack, database, tmp_path):
    service = ServiceProcess(localstack, tmp_path)
    service.env = sealed_environment(port=service.port) | SERVICES["attachsvc"]["environment"]
    service.env["AWS_ENDPOINT_URL"] = localstack
    service.env["ATTACHSVC_DATABASE"] = database
    assert is_healthy("localstack", 4566, localstack)
    assert not is_healthy("attachsvc", 8470, service.url)

    with service:
        assert is_healthy("attachsvc", 8470, service.url)
        token = service.run_here("token", "create", "--role", "admin")
        with Client(service.url, token=token) as client:
            eventually(lambda: len(list(client.instances())) == 2)
            instance = next(client.instances()).instance_id
            assert client.claim("data", instance, {"Name": "pg-data"}).state == "attached"
            assert client.release_claim("data", instance).state == "detached"


def test_both_ways_to_start_localstack_use_one_release():
    version = SERVICES["localstack"]["image"].partition(":")[2]

    assert f"\nversion={version}\n" in (ROOT / "localstack/start.sh").read_text()
