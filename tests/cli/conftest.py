"""One real service on the simulator for each file. It and the commands run in this process."""

import json
import os
from dataclasses import dataclass

import pytest

from attachsvc import Client
from attachsvc.cli import main
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.service_thread import ServiceThread

CLASSES = """
[classes.db]
groups = ["db"]
size = "10GiB"
max_size = "1TiB"
max_volumes = 50
count = 50
"""


@pytest.fixture(scope="module", autouse=True)
def _in_real_time(quick_polling):
    pass


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="module")
def simulator():
    steps = ("attach", "detach", "create", "modify", "optimize", "snapshot", "delete")
    with SimServer(Ec2Sim(**{f"{each}_seconds": 0 for each in steps})) as server:
        yield server


@pytest.fixture(scope="module")
def service(simulator, tmp_path_factory):
    settings = {"auth": "on", "settle_time": 0.2, "reconcile_interval": 3600}
    settings |= {"attach_timeout": 60, "detach_timeout": 60, "describe_rate": 200}
    simulator.sim.buckets.clear()
    folder = tmp_path_factory.mktemp("cli")
    (config := folder / "service.toml").write_text(CLASSES)
    with ServiceThread(simulator.url, folder, config=config, **settings) as process:
        token = process.run_here("token", "create", "--role", "admin", "--name", "on-call")
        process.env["ATTACHSVC_TOKEN"] = token
        process.client.close()
        process.client = Client(process.url, token=token)
        yield process


@pytest.fixture
def ec2(simulator):
    yield simulator.sim
    simulator.sim.calm()
    assert not simulator.sim.violations


@pytest.fixture
def client(service):
    return service.client


@pytest.fixture
def run(capsys):
    """Run a command with no service behind it."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(each) for each in arguments])
        return Done(ending.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def cli(run, service, monkeypatch):
    """Run a command as an admin of the shared service, on the service's own machine."""
    for name, value in service.env.items():
        monkeypatch.setenv(name, value)
    return run


@pytest.fixture
def paused(client):
    client.pause("a drill")
    yield
    client.resume()


@pytest.fixture
def typed(monkeypatch):
    """Makes standard input a terminal, on which something has been typed."""
    keyboard, terminal = os.openpty()
    with open(terminal) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        yield lambda keys: os.write(keyboard, keys.encode())
    os.close(keyboard)
