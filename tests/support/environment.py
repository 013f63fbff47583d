"""The environment of every test and benchmark, and small tools for real processes."""

import atexit
import os
import socket
import sys
import time
from pathlib import Path

ATTACHSVC = str(Path(sys.executable).with_name("attachsvc"))

# Bound but not listening: it refuses every connection, and no other program can have the port.
_closed = socket.socket()
_closed.bind(("127.0.0.1", 0))
atexit.register(_closed.close)
CLOSED_PORT = _closed.getsockname()[1]


def sealed_environment(endpoint=f"http://127.0.0.1:{CLOSED_PORT}", **settings):
    """Dummy keys, no metadata service, a loopback endpoint, and only the settings given."""
    dropped = ("AWS_", "ATTACHSVC_", "NOTIFY_SOCKET", "PYTHONDONTWRITEBYTECODE")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
    aws = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1,localhost",
        "no_proxy": "127.0.0.1,localhost",
    }
    return kept | aws | {f"ATTACHSVC_{key.upper()}": str(each) for key, each in settings.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check, within=20):
    """The first true result of `check`. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + within
    while not (result := check()):
        assert time.monotonic() < deadline, f"still not so after {within} s"
        time.sleep(0.02)
    return result
