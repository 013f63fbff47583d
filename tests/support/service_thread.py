"""The real service on a loopback port, in a thread of the test's own process."""

import asyncio
import logging
import os
import threading
from concurrent.futures import Future
from unittest import mock

import structlog

from attachsvc.common.logs import configure_logging
from attachsvc.service import server
from attachsvc.service.ec2.boto import BotoTransport
from attachsvc.settings import Settings, load_settings
from tests.support.process import ServiceProcess


class ServiceThread(ServiceProcess):
    """Starts in a tenth of the time that a process takes, but cannot be sent a signal.

    Logging belongs to the whole process, so each `log` has the lines of all running services.
    So does the environment: a test in which the service reloads its credentials needs a process.
    """

    _thread = None

    def launch(self):
        started = Future()

        def on_start(stop):
            loop = asyncio.get_running_loop()
            started.set_result(lambda: loop.call_soon_threadsafe(stop))

        def serve():
            try:
                server.run(settings, transport, on_start)
            except BaseException as error:
                if started.done():
                    raise
                started.set_exception(error)

        with mock.patch.dict(os.environ, self.env, clear=True):
            settings = load_settings(Settings, {})
            transport = BotoTransport()
            _logs.add(self.log, settings.log_level)
            self._thread = threading.Thread(target=serve, daemon=True)
            self._thread.start()
            self._ask_to_stop = started.result(60)
        return self

    def _assert_running(self):
        assert self._thread.is_alive(), f"the service ended:\n{self.log.read_text()[-2000:]}"

    def stop(self):
        if self._thread is None:
            return
        if self._thread.is_alive():
            self._ask_to_stop()
            self._thread.join(30)
        assert not self._thread.is_alive(), "the service did not stop"
        self._thread = None
        _logs.remove(self.log)

    def kill(self):
        raise NotImplementedError("a thread cannot be killed; use ServiceProcess")

    def close(self):
        self.stop()
        self.client.close()


class _Logs:
    """Stands in for standard error in the service's own logging setup, while any service runs."""

    def __init__(self):
        self._paths = []

    def add(self, path, level):
        root = logging.getLogger()
        handlers, root.handlers = root.handlers, []  # pytest's, which the setup would close
        if not self._paths:
            self._before = structlog.get_config()
        path.touch()
        self._paths.append(path)
        with mock.patch("sys.stderr", self):
            configure_logging(level)
        if len(self._paths) == 1:
            self._handlers = root.handlers
        root.handlers = list(dict.fromkeys(handlers + self._handlers))

    def remove(self, path):
        self._paths.remove(path)
        if not self._paths:
            structlog.configure(**self._before)
            for each in self._handlers:
                logging.getLogger().removeHandler(each)

    def write(self, text):
        for path in tuple(self._paths):
            with path.open("a") as file:
                file.write(text)

    def flush(self):
        pass


_logs = _Logs()
