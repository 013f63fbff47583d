import pytest

from tests.support.ec2sim import Ec2Sim, SimServer


@pytest.fixture
def ec2():
    return Ec2Sim(attach_seconds=0, detach_seconds=0)


@pytest.fixture
def endpoint(ec2):
    with SimServer(ec2) as server:
        yield server.url
    assert ec2.violations == []
