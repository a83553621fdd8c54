"""A worker's end of a parser process."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from occlum_verify.api._errors import SetupError
from occlum_verify.api._store.store import VERIFIER, Task
from occlum_verify.api._workers.parser import LENGTH

_PARSER = "occlum_verify.api._workers.parser"
_START_SECONDS = 120
_TICK_SECONDS = 0.25
_MAX_REPLY = 64 << 20
_INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "PATH", "PYTHONHOME", "PYTHONPATH", "TMPDIR")


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


class Died(Exception):
    pass


def _environment() -> dict[str, str]:
    """A parser may read all of PYTHONPATH, where a relative entry would come to mean `/`."""
    kept = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    entries = filter(None, kept.pop("PYTHONPATH", "").split(os.pathsep))
    return {**kept, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, entries))}


class Parser:
    """The process dies with the thread that started it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.answers = 0
        self._channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "occlum_verify.api._workers.parser",
                    str(limits.memory),
                ],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=_environment(),
                cwd="/",
                process_group=0,
            )
        try:
            self.greeting = self._reply(_START_SECONDS, lambda: None)
            if self.greeting["verifier"] != VERIFIER:
                raise Died("another release was installed; restart the service")
        except (Died, TimeoutError) as error:
            self.close()
            raise SetupError(f"the parser process did not start: {error}") from error

    def ask(self, task: Task, descriptor: int, tick: Callable[[], None]) -> dict[str, Any]:
        """Whatever goes wrong ends the process, so that no later task gets this one's reply.

        `tick` is called several times a second meanwhile, and may raise.
        """
        try:
            socket.send_fds(self._channel, [task.name.encode()], [descriptor])
            reply = self._reply(self._limits.seconds, tick)
            if reply.get("task") != task.name:
                raise Died("its reply was about another task")
        except BaseException as error:
            self.close()
            if isinstance(error, ConnectionError):
                raise Died("it died") from error
            raise
        self.answers += 1
        return reply

    def _reply(self, seconds: float, tick: Callable[[], None]) -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        (size,) = LENGTH.unpack(self._read(LENGTH.size, deadline, tick))
        with suppress(ValueError, RecursionError):
            reply = json.loads(self._read(size, deadline, tick)) if size <= _MAX_REPLY else None
            if isinstance(reply, dict):
                return reply
        raise Died("its reply was too long or malformed")

    def _read(self, size: int, deadline: float, tick: Callable[[], None]) -> bytearray:
        data = bytearray()
        while len(data) < size:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError("timed out")
            self._channel.settimeout(min(left, _TICK_SECONDS))
            try:
                chunk = self._channel.recv(min(size - len(data), 1 << 16))
            except TimeoutError:
                tick()
                continue
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise Died("it died")
            data += chunk
        return data

    def close(self) -> None:
        self._channel.close()
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
