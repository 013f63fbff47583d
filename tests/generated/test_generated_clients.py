"""The two best-known generators make usable clients from the spec, with no option or patch."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.api.deployment import deployed

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
SPEC, TOOLS = HERE.parents[1] / "openapi/openapi.json", HERE.parents[1] / ".cache/generators"


@pytest.fixture
def run(tmp_path):
    if not (TOOLS / "node_modules").exists():
        pytest.skip("needs the client generators: run tests/generated/install.sh")
    path = f"{TOOLS}/bin:{TOOLS}/node_modules/.bin:{os.environ['PATH']}"

    def run(*command):
        env = os.environ | {"PATH": path}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_python_client_attaches(run, tmp_path):
    # It warns of, and leaves out, any operation or model that it cannot make sense of.
    options = ["--meta", "none", "--output-path", "generated", "--fail-on-warning"]
    run("openapi-python-client", "generate", "--path", SPEC, *options)
    shutil.copy(HERE / "program.py", tmp_path)

    with deployed(tmp_path) as api:
        instance, plain, placed = api.ec2.add_instance(), api.ec2.add_volume(), api.ec2.add_volume()
        arguments = api.service.url, api.token("admin"), instance, plain, placed
        told = json.loads(run("python", "program.py", *arguments))

    assert (told["plain"]["state"], told["placed"]["device"]) == ("attached", "/dev/sdf")
    assert {plain, placed} < {each["volume_id"] for each in told["mapping"]["devices"]}
    assert told["refused"]["code"] == "device_mismatch"
    assert (told["paused"]["paused"], told["resumed"]["paused"]) == (True, False)
    assert [each["state"] for each in told["events"]["items"]] == ["attached", "detached"]
    assert list(api.ec2.data_volumes(instance).values()) == [placed]


def test_a_program_compiles_against_the_typescript_types(run, tmp_path):
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
    shutil.copy(HERE / "program.ts", tmp_path)

    run("openapi-typescript", SPEC, "--output", "api.ts")

    options = ["--strict", "--noEmit", "--target", "es2022", "--moduleResolution", "bundler"]
    assert run("tsc", *options, "program.ts") == ""
