"""Starts real servers on loopback, sandboxed or native, for tests and benchmarks."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.loader.real import unix
from tests.support import loader

PATIENCE = 300

_NGINX = """
daemon off; worker_processes {workers}; pid nginx.pid; error_log stderr notice;
events {{ worker_connections 256; }}
http {{
    access_log off; sendfile on; keepalive_requests 1000000;
    server {{ listen 127.0.0.1:{port}; root .; add_header X-Worker $pid; {more} }}
}}
"""


def until(condition, explain=str):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def reserved_port():
    """Held, so that no other test is given it. A server needs SO_REUSEADDR."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    folder: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        return (self.folder / "log").read_text()

    def wait_for(self, text, times=1):
        def found():
            has_ended, log = self.process.poll() is not None, self.log()
            assert log.count(text) >= times or not has_ended, log
            return log.count(text) >= times

        until(found, self.log)

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)


@contextlib.contextmanager
def running(words, port, folder):
    """In a process group of its own, which ends with the block. Its output goes to `folder`/log."""
    with open(folder / "log", "w") as log:
        how = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": folder}
        process = subprocess.Popen(list(map(str, words)), process_group=0, **how)
    try:
        yield Server(process, port, folder)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def launcher(name, prefix=()):
    """Gives `command(folder, port)`, the words that start a server that is granted just those."""
    signed = loader.approve(unix.program(name, "gs2"))

    def command(folder, port):
        grants = ["--dir", folder, "--listen", f"127.0.0.1:{port}"]
        return [*prefix, *loader.command(signed, options=grants)]

    return command


@contextlib.contextmanager
def redis(command, folder, *settings):
    with reserved_port() as port:
        words = [*command(folder, port), "--bind", "127.0.0.1", "--port", port, *settings]
        with running(words, port, folder) as server:
            server.wait_for("Ready to accept connections")
            yield server


def configure_nginx(folder, port, workers, more=""):
    (folder / "nginx.conf").write_text(_NGINX.format(workers=workers, port=port, more=more))


@contextlib.contextmanager
def nginx(command, folder, workers):
    with reserved_port() as port:
        configure_nginx(folder, port, workers)
        words = [*command(folder, port), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with running(words, port, folder) as server:
            server.wait_for("start worker process ", workers)
            yield server


def requests_made(report: str) -> int:
    """From wrk's report, which must name no failure."""
    assert "errors" not in report and "Non-2xx" not in report, report
    return int(re.search(r"(\d+) requests in", report)[1])
