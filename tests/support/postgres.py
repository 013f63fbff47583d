"""A private, real PostgreSQL server on loopback, in a temporary folder.

@pytest.mark.skipif(not available(), reason=SKIP_REASON)
def test_it():
    with Postgres() as postgres:
        url = postgres.new_database()
"""

import contextlib
import importlib.util
import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.environment import eventually, free_port

SKIP_REASON = "needs psycopg and PostgreSQL's initdb and postgres (Debian: postgresql)"

# The tests stop the server, never the machine, so nothing has to reach the disk.
_SERVER_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "shared_buffers": "32MB",
    "max_connections": "200",
}
_SESSIONS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"


def binaries():
    """The folder with the server's programs: PATH's, else the newest of Debian's, else None."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest_first = sorted(debian, key=lambda path: float(path.parts[-3]), reverse=True)
    for initdb in filter(None, [shutil.which("initdb"), *newest_first]):
        folder = Path(initdb).resolve().parent
        if (folder / "postgres").exists():
            return folder
    return None


def available():
    return binaries() is not None and importlib.util.find_spec("psycopg") is not None


def account():
    """Arguments that make a child process unprivileged, as PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Postgres:
    """Its port and its data last across `stop` and `start`, until `close`."""

    def __init__(self, **settings):
        self.port, self._settings = free_port(), _SERVER_SETTINGS | settings
        self.password = secrets.token_hex(12)
        self._numbers = itertools.count(1)
        self._process = None
        # Not pytest's tmp_path, which another account cannot enter.
        self._temporary = tempfile.TemporaryDirectory(prefix="attachsvc-postgres-")
        self._folder = Path(self._temporary.name)
        self._data = self._folder / "data"
        self.log = self._folder / "server.log"
        if owner := account():
            os.chown(self._folder, owner["user"], owner["group"])

    def url(self, database="postgres"):
        return f"postgresql://attachsvc:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, like=None):
        """Create an empty database, or a copy of the one at the URL `like`, and return its URL."""
        name = f"test_{next(self._numbers)}"
        template = like.rpartition("/")[2] if like else "template1"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    @contextlib.contextmanager
    def scratch_database(self, like=None):
        """A new database that is dropped afterwards. Hundreds would take minutes to delete."""
        yield (url := self.new_database(like))
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def execute(self, statement):
        with self._connect() as connection:
            connection.execute(statement)

    def start(self):
        if self._process is None:
            if not self._data.exists():
                self._create_cluster()
            settings = [f"--{key}={value}" for key, value in self._settings.items()]
            self._process = self._spawn("postgres", "-D", self._data, "-p", self.port, *settings)
            eventually(self._is_ready, within=60)
        return self

    def stop(self):
        """A fast shutdown, as `systemctl stop` does it: sessions are cut and rolled back."""
        self._end(signal.SIGINT)

    def restart(self):
        self.stop()
        return self.start()

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self):
        """As on a stalled disk: connections stay open, and nothing answers."""
        with self._connect() as connection:
            self._process.send_signal(signal.SIGSTOP)  # first, so that it starts no more sessions
            pids = [self._process.pid, *(pid for [pid] in connection.execute(_SESSIONS))]
        try:
            _signal_all(pids, signal.SIGSTOP)
            yield
        finally:
            _signal_all(pids, signal.SIGCONT)

    def close(self):
        self._end(signal.SIGQUIT)
        self._temporary.cleanup()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def _create_cluster(self):
        password = self._folder / "password"
        password.write_text(self.password)
        password.chmod(0o644)  # The folder around it is private.
        options = ["--username=attachsvc", f"--pwfile={password}", "--auth=scram-sha-256"]
        options += ["--encoding=UTF8", "--locale=C", "--no-sync"]
        assert self._spawn("initdb", "-D", self._data, *options).wait() == 0, self._log_tail()

    def _spawn(self, program, *arguments):
        folder = binaries()
        assert folder, SKIP_REASON
        command = [folder / program, *map(str, arguments)]
        with self.log.open("a") as log:
            return subprocess.Popen(
                command, cwd=self._folder, env={"LC_ALL": "C"}, stdout=log, stderr=log, **account()
            )

    def _end(self, how):
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait(timeout=60)
            self._process = None

    def _connect(self):
        import psycopg

        return psycopg.connect(self.url(), autocommit=True, connect_timeout=10)

    def _is_ready(self):
        import psycopg

        assert self._process.poll() is None, self._log_tail()
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def _log_tail(self):
        return f"PostgreSQL failed:\n{self.log.read_text()[-2000:]}"
