"""Real service processes and a real Redis on loopback, for the tests and the benchmark."""

import hashlib
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import redis

from occlum_verify.api._store.store import Store, Task
from occlum_verify.api._store.tokens import Tokens
from occlum_verify.signing._keys import new_key_pair, public_pem
from tests.support import elf

TOKEN = "the-preset-token-of-the-tests"
PATIENCE = 180
FAULTS = Path(__file__).parent / "faults"


def approved(profile="gs", policy=1):
    """A program that no other call returns, so that no cache holds it."""
    program = elf.Image.of(elf.LABEL + elf.UD2, profile, data=secrets.token_bytes(16))
    program.note.content = elf.policy_note(profile, policy)
    return bytes(program)


def rejected():
    """Its near-twin, with a `ret` for the `ud2`."""
    return elf.wrap(elf.LABEL + b"\xc3", "gs", data=secrets.token_bytes(16))


def with_order(data, **order):
    """See faults/sitecustomize.py."""
    return data + b"\nORDER FOR THE PARSER:" + json.dumps(order, default=str).encode()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def task_of(data):
    return Task(sha256(data))


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return value


def new_key(directory):
    private, public = new_key_pair(None)
    (directory / "release.key").write_bytes(private)
    (directory / "release.pub").write_bytes(public_pem(public))
    return directory / "release.key"


def new_certificate(directory):
    """A certificate for 127.0.0.1, and its key."""
    certificate, key = directory / "tls.crt", directory / "tls.key"
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={secrets.token_hex(4)} -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    return certificate, key


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def problem(response, status):
    """The detail of an RFC 9457 answer with this status."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == status and body["title"] and body["type"] == "about:blank"
    return body["detail"]


def result(response):
    assert response.status_code == 200, response.text
    [only] = response.json()["results"]
    return only


class Node:
    """One `occlum-serve`, with the faults of faults/sitecustomize.py on call unless told not to."""

    def __init__(self, data, *arguments, env=None, prefix=(), faults=True, verify=True):
        self.data, self.url, self.client, self._verify = Path(data), None, None, verify
        self._is_api = arguments[:1] != ("worker",)
        self._command = [*prefix, sys.executable, "-P", "-m", "occlum_verify.api._main"]
        self._command += map(str, arguments)
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("OCCLUM_")}
        self._env |= {"OCCLUM_SERVE_DATA_DIR": str(data), "OCCLUM_SERVE_PORT": "0"}
        self._env |= {"OCCLUM_SERVE_TOKEN": TOKEN, "OCCLUM_SERVE_WORKERS": "1"}
        self._env |= {"PYTHONPATH": str(FAULTS)} if faults else {}
        self._env |= env or {}
        self.start()

    def start(self):
        name = f"{self.data}-{secrets.token_hex(4)}"
        self._log, self._output = Path(f"{name}.log"), Path(f"{name}.out")
        with self._log.open("w") as log, self._output.open("w") as output:
            self.process = subprocess.Popen(
                self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=output, stderr=log
            )
        return self

    def ready(self):
        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (\S+)|working on", self.log)

        self.url = until(announced, "the node to start")[1]
        if self._is_api:
            self.port = int(self.url.rpartition(":")[2])
            self.client = self.client_with(TOKEN)
            self.get, self.post = self.client.get, self.client.post
        return self

    def client_with(self, token):
        return httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=PATIENCE,
            trust_env=False,
            verify=self._verify if self.url.startswith("https") else False,
            limits=httpx.Limits(keepalive_expiry=0),
        )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def output(self):
        return self._output.read_text()

    @property
    def store(self):
        return Store(self.data)

    def new_token(self, *scopes):
        token, secret = Tokens(self.store).create("a test", list(scopes))
        return token, self.client_with(secret)

    def tries(self, data):
        """The parser of each try that this node has begun on a file."""
        pattern = rf"task={task_of(data).name} try=\d+ parser=(\d+)"
        return list(map(int, re.findall(pattern, self.log)))

    def audit(self):
        lines = (self.data / "private" / "audit.log").read_text().splitlines()
        return list(map(json.loads, lines))

    def metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (.*)", self.get("/metrics").text, re.M)[1])

    def reload(self):
        before = self.log.count(" INFO reloaded ")
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.log.count(" INFO reloaded ") > before, "the node to reload")

    def submit(self, data, **params):
        response = self.post("/v1/jobs", content=data, params=params)
        assert response.status_code == 202, response.text
        return response.headers["location"]

    def finished(self, location):
        def poll():
            response = self.get(location, params={"wait": 10})
            assert response.status_code == 200, response.text
            return response.json()["status"] != "pending" and response.json()

        return until(poll, f"{location} to finish")

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)


class Redis:
    """A redis-server with its append-only log on."""

    password = "the-password-of-redis"

    def __init__(self, directory):
        directory.mkdir()
        self._directory, self._socket = directory, f"/tmp/occlum-{secrets.token_hex(8)}.sock"
        self.url = f"unix://:{self.password}@{self._socket}"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [
                *("redis-server", "--port", "0", "--unixsocket", self._socket),
                *("--appendonly", "yes", "--save", "", "--dir", self._directory),
                *("--requirepass", self.password),
            ],
            stdout=subprocess.DEVNULL,
        )

        def answers():
            assert self.process.poll() is None
            try:
                return self.client.ping()
            except redis.ConnectionError:
                return False

        until(answers, "Redis to start")

    def stop(self):
        self.process.kill()
        self.process.wait()
        Path(self._socket).unlink(missing_ok=True)
