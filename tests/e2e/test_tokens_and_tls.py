"""The token commands beside a running service, which speaks TLS."""

import json

import pytest

from attachsvc import Client, Code, Error
from tests.e2e.certificates import certificate
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.environment import eventually, sealed_environment
from tests.support.process import run_here
from tests.support.service_thread import ServiceThread

INSTANCE = "i-0123456789abcdef0"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    cert, key = certificate(folder / "service")
    settings = {"auth": "on", "tls_cert": cert, "tls_key": key, "ca_file": cert}
    with SimServer(Ec2Sim()) as ec2, ServiceThread(ec2.url, folder, **settings) as process:
        yield process


def connect(service, token):
    return Client(service.url, token=token, ca_file=service.env["ATTACHSVC_CA_FILE"])


def works(service, token):
    with connect(service, token) as client:
        try:
            return bool(client.status())
        except Error as error:
            assert error.code == Code.UNAUTHENTICATED
            return False


def create(service, *flags):
    return service.run_here("token", "create", *flags)


def listed(service, name):
    tokens = json.loads(service.run_here("token", "list", "--json"))
    return [each for each in tokens if each["name"] == name]


def test_a_first_start_says_how_to_make_a_token_and_that_works_at_once(service):
    assert not works(service, None)
    advice = service.log.read_text().partition("make one with: attachsvc ")[2].partition('"')[0]

    assert works(service, service.run_here(*advice.split()))


@pytest.mark.slow
def test_only_a_client_that_trusts_the_certificate_gets_through(service, tmp_path):
    env = service.env | {"ATTACHSVC_TOKEN": create(service, "--role", "viewer")}
    another, _ = certificate(tmp_path / "another")

    assert run_here("status", env=env).returncode == 0
    for ca_file in ("", str(another)):
        done = run_here("status", env=env | {"ATTACHSVC_CA_FILE": ca_file})
        assert (done.returncode, "certificate verify failed" in done.stderr) == (4, True)
    plain = run_here("status", "--url", service.url.replace("https", "http"), env=env)
    assert plain.returncode == 4


@pytest.mark.slow
def test_a_token_is_revoked_by_id_or_with_all_of_its_name(service):
    first, second, third = (create(service, "--role", "viewer", "--name", "ci") for _ in range(3))
    bystander = create(service, "--role", "viewer")
    assert all(works(service, each) for each in (first, second, third))

    service.run_here("token", "revoke", listed(service, "ci")[0]["id"])
    eventually(lambda: not works(service, first))
    assert works(service, second)

    assert service.run_here("token", "revoke", "ci").count("Revoked") == 2
    eventually(lambda: not works(service, second))
    assert not works(service, third)
    assert listed(service, "ci") == []
    with connect(service, bystander) as client:
        kinds = [each.kind for each in client.events() if each.detail.endswith("named ci")]
    assert kinds == ["token_created"] * 3 + ["token_revoked"] * 3


@pytest.mark.slow
def test_a_token_expires(service):
    lasting = create(service, "--role", "viewer", "--name", "lasting", "--expires-in", "90d")
    brief = create(service, "--role", "viewer", "--name", "brief", "--expires-in", "1s")

    eventually(lambda: not works(service, brief))

    assert listed(service, "brief") == []
    assert works(service, lasting)
    assert listed(service, "lasting")[0]["expires_at"] in service.run_here("token", "list")


def test_a_tokens_text_is_shown_once_and_kept_nowhere(service):
    token = create(service, "--role", "admin")
    assert works(service, token)

    mistaken = run_here("token", "revoke", token, env=service.env)

    assert mistaken.returncode == 1
    assert token not in mistaken.stderr + service.run_here("token", "list")
    files = [each for each in service.log.parent.iterdir() if each.is_file()]
    assert [each for each in files if token.encode() in each.read_bytes()] == []


def test_an_agents_token_takes_its_instance_as_people_paste_it(service):
    create(service, "--role", "agent", "--instance", f" {INSTANCE.upper()} ")

    assert [each["instance_id"] for each in listed(service, f"agent:{INSTANCE}")] == [INSTANCE]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--role"),
        (["--role", "root"], "root"),
        (["--role", "agent"], "--role agent needs --instance"),
        (["--role", "admin", "--instance", INSTANCE], "no other role takes it"),
        (["--role", "agent", "--instance", "db-1"], "'db-1'"),
        *(
            (["--role", "admin", "--name", name], "--name")
            for name in ("", "attachsvc", "two\nlines", "x" * 65, "trailing ", "\udcff")
        ),
        *(
            (["--role", "admin", "--expires-in", duration], "--expires-in")
            for duration in ("0", "-1", "0.5", "soon", "inf", "3651d", "")
        ),
    ],
)
def test_bad_input_makes_no_token(tmp_path, flags, cause):
    env = sealed_environment(database=f"sqlite:///{tmp_path}/state.db")

    done = run_here("token", "create", *flags, env=env)

    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", [["list"], ["revoke", "ci"]])
def test_a_mistyped_database_is_not_taken_for_one_without_tokens(tmp_path, command):
    env = sealed_environment(database=f"sqlite:///{tmp_path}/typo.db")

    done = run_here("token", *command, env=env)

    assert done.returncode == 2
    assert f"there is no database at {tmp_path}/typo.db" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["nobody", "", "%", "' OR ''='", "\udcff"])
def test_revoking_what_is_no_token_revokes_nothing(service, name):
    token = create(service, "--role", "viewer")

    done = run_here("token", "revoke", name, env=service.env)

    assert (done.returncode, "no token has that id or name" in done.stderr) == (1, True)
    assert works(service, token)
