"""The installed `attachsvc` command as real processes."""

import contextlib
import io
import os
import re
import signal
import subprocess
from unittest import mock

import httpx2

from attachsvc import Client
from tests.support.environment import ATTACHSVC, eventually, free_port, sealed_environment

QUICK = {"settle_time": 1, "attach_timeout": 5, "detach_timeout": 5, "reconcile_interval": 1}


def run_here(*arguments, env):
    """Run a command in this process, which saves a second, and answer as `subprocess.run` does."""
    from attachsvc.cli import main

    code = 0
    with (
        mock.patch.dict(os.environ, env, clear=True),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        try:
            main([str(each) for each in arguments])
        except SystemExit as ending:
            code = ending.code or 0
    return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())


class ServiceProcess:
    """`attachsvc serve` against the EC2 at `endpoint`, with its files in `folder`."""

    def __init__(self, endpoint, folder, *, quick=True, **settings):
        self.port = free_port()
        self.url = f"{'https' if 'tls_cert' in settings else 'http'}://127.0.0.1:{self.port}"
        self.log = folder / f"serve-{self.port}.log"
        self.process = None
        defaults = {"database": f"sqlite:///{folder}/state.db", "auth": "off"}
        chosen = defaults | (QUICK if quick else {}) | settings
        self.env = sealed_environment(endpoint, port=self.port, url=self.url, **chosen)
        self.client = Client(self.url, ca_file=settings.get("ca_file"))

    def launch(self):
        with self.log.open("a") as log:
            command = [ATTACHSVC, "serve"]
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        return self

    def start(self):
        eventually(self.launch().is_ready, within=60)
        return self

    def _assert_running(self):
        assert self.process.poll() is None, f"serve exited:\n{self.log.read_text()[-2000:]}"

    def is_ready(self):
        self._assert_running()
        with contextlib.suppress(httpx2.HTTPError):
            return httpx2.get(f"{self.url}/readyz", verify=False).status_code == 200

    def leads(self):
        metrics = httpx2.get(f"{self.url}/metrics", verify=False).raise_for_status().text
        return float(re.search(r"^attachsvc_leader (\S+)$", metrics, re.MULTILINE)[1]) == 1

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout=30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def run(self, *arguments, **options):
        """Run another attachsvc command, pointed at this service and its database."""
        options = {"env": self.env, "timeout": 60} | options
        return subprocess.run([ATTACHSVC, *arguments], capture_output=True, text=True, **options)

    def run_here(self, *arguments):
        """The same in this process. It must succeed, and what it printed is returned."""
        done = run_here(*arguments, env=self.env)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.kill()
        self.client.close()
