"""One real service on the simulator, with auth on, for the tests of each file."""

import pytest

from tests.api.deployment import deployed


@pytest.fixture(scope="module", autouse=True)
def _in_real_time(quick_polling):
    pass


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("api"), agent_rate=1000, agent_ec2_rate=1000) as api:
        yield api


@pytest.fixture
def api(shared):
    yield shared
    shared.ec2.calm()
    assert not shared.ec2.violations


@pytest.fixture
def ec2(api):
    return api.ec2


@pytest.fixture
def admin(api):
    return api.admin
