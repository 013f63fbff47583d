"""The real service in front of a fake EC2 (moto), with nothing to set up and nothing left behind.

The demo owns its process. It drops the user's AWS and attachsvc variables before anything reads
them, so no profile, endpoint or database of theirs can take part.
"""

import contextlib
import logging
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import boto3
import httpx2

from attachsvc.core.errors import SetupError
from attachsvc.server import serve
from attachsvc.settings import ClientSettings, Settings, load_settings

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_ec2.literals import ResourceTypeType
    from types_boto3_ec2.type_defs import TagSpecificationTypeDef

_HOST = "127.0.0.1"
_GROUP = {"attachsvc:group": "demo"}
_INSTANCES = {"db-1": "us-east-1a", "db-2": "us-east-1a", "db-3": "us-east-1b"}
_VOLUMES = {
    "pg-data": "us-east-1a",
    "pg-wal": "us-east-1a",
    "scratch": "us-east-1a",
    "archive": "us-east-1b",
}
_FAKE_ACCOUNT = {
    "AWS_ACCESS_KEY_ID": "demo",
    "AWS_SECRET_ACCESS_KEY": "demo",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "no_proxy": "*",  # macOS has proxy settings outside the environment
    "MOTO_DISABLE_GLOBAL_CORS": "true",
}


@dataclass(frozen=True, slots=True)
class _Paste:
    """How a command reaches the demo from the user's shell."""

    program: str
    options: tuple[str, ...]

    def command(self, *arguments: str) -> str:
        return shlex.join([self.program, *arguments, *self.options])


def run_demo(port: int) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.default_int_handler)
    url = f"http://{_HOST}:{port}"
    paste = _Paste(_program(), () if _is_default_service(url) else ("--url", url))
    _check_free(port)
    _forget_environment()
    with (
        contextlib.suppress(KeyboardInterrupt),
        fake_ec2() as endpoint,
        tempfile.TemporaryDirectory(prefix="attachsvc-demo-") as folder,
    ):
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        ids = _seed(boto3.Session().client("ec2", endpoint_url=endpoint))
        with _printing_when_ready(url, _welcome(url, ids, paste)):
            serve(_settings(port, folder))


@contextlib.contextmanager
def fake_ec2() -> Iterator[str]:
    """Serve moto's EC2, and none of its other services, on loopback. Yields the URL."""
    try:
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server
    except ImportError as error:
        raise SetupError(
            f"the demo needs the extra 'demo' ({error}); in a clone of attachsvc, "
            "run: pip install '.[demo]'"
        ) from None
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    # One request at a time, because moto's models have no locks.
    server = make_server(_HOST, 0, create_backend_app("ec2"), threaded=False)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield f"http://{_HOST}:{server.server_port}"
    finally:
        server.shutdown()


def _program() -> str:
    """`attachsvc` if a new terminal would find this very program by that name, else its path."""
    script, found = Path(sys.argv[0]).absolute(), shutil.which("attachsvc")
    if found is None or Path(found).resolve() != script.resolve():
        return str(script)
    # A virtual environment is on PATH only in the terminal that activated it.
    activated = sys.prefix != sys.base_prefix and Path(found).is_relative_to(sys.prefix)
    return str(script) if activated else "attachsvc"


def _is_default_service(url: str) -> bool:
    """False also if the user's own settings would send a pasted command to their real service."""
    try:
        return load_settings(ClientSettings, {}).url == url
    except SetupError:
        return False


def _check_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise SetupError(
            f"cannot listen on {_HOST}:{port}: {cause}; choose another with --port"
        ) from None


def _forget_environment() -> None:
    for name in list(os.environ):
        upper = name.upper()
        if upper.startswith(("AWS_", "ATTACHSVC_", "BOTO", "MOTO_")) or upper.endswith("_PROXY"):
            del os.environ[name]
    os.environ.update(_FAKE_ACCOUNT)


def _settings(port: int, folder: str) -> Settings:
    chosen = {
        "host": _HOST,
        "port": port,
        "database": f"sqlite:///{folder}/state.db",
        "auth": "off",
        "instance_tags": _GROUP,
        "settle_time": 0.5,  # moto's reads never lag
        "reconcile_interval": 10,
    }
    return load_settings(Settings, chosen)


def _seed(ec2: "EC2Client") -> dict[str, str]:
    """Create the instances and volumes. Returns their ids by name."""
    linux = ec2.describe_images(Filters=[{"Name": "name", "Values": ["amzn2-ami-hvm-*"]}])
    image = linux["Images"][0]["ImageId"]
    ids = {}
    for name, zone in _INSTANCES.items():
        ids[name] = ec2.run_instances(
            ImageId=image,
            InstanceType="m5.large",
            MinCount=1,
            MaxCount=1,
            Placement={"AvailabilityZone": zone},
            TagSpecifications=_tags("instance", name),
        )["Instances"][0]["InstanceId"]
    for name, zone in _VOLUMES.items():
        ids[name] = ec2.create_volume(
            AvailabilityZone=zone,
            Size=100,
            VolumeType="gp3",
            TagSpecifications=_tags("volume", name),
        )["VolumeId"]
    return ids


def _tags(resource: "ResourceTypeType", name: str) -> "list[TagSpecificationTypeDef]":
    pairs = ({"Name": name} | _GROUP).items()
    return [{"ResourceType": resource, "Tags": [{"Key": k, "Value": v} for k, v in pairs]}]


def _welcome(url: str, ids: dict[str, str], paste: _Paste) -> str:
    volume, first, second = ids["pg-data"], ids["db-1"], ids["db-2"]
    zones = _INSTANCES | _VOLUMES
    commands = [
        ("attach", volume, first),
        ("devices", first),
        ("move", volume, second),
        ("explain", volume),
        ("detach", volume),
    ]
    return "\n".join(
        [
            f"attachsvc is serving at {url}, in front of a fake EC2 that has:\n",
            *(f"  {each:<23}{zones[name]}  {name}" for name, each in ids.items()),
            "\nPaste these into another terminal:\n",
            *(f"  {paste.command(*arguments)}" for arguments in commands),
            f"\nWatch it at {url}/ui/",
            "Ctrl-C stops the demo, and nothing is kept.",
        ]
    )


@contextlib.contextmanager
def _printing_when_ready(url: str, text: str) -> Iterator[None]:
    """Commands are shown only once they would work."""
    ended = threading.Event()

    def watch() -> None:
        with httpx2.Client(verify=False, trust_env=False) as http:
            while not ended.wait(0.05):
                with contextlib.suppress(httpx2.HTTPError):
                    if http.get(f"{url}/readyz").is_success:
                        print(text, flush=True)
                        return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
