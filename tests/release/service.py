"""Starts either version's service on loopback."""

import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.release.releases import PATIENCE

TOKEN = "the-preset-token-of-the-release-tests"
WORK = "--data-dir data --workers 1 --job-timeout 15m --job-memory 4G"
REDIS = "--redis unix://$QUEUE"
SERVE = f"occlum-serve {WORK} --host 127.0.0.1 --port 0 --key release.key"
WITH_EVERY_FLAG = (
    f"{SERVE} {REDIS} --workers 0 --public-key release.pub --trust binary.trust"
    " --tls-cert tls.crt --tls-key tls.key --max-upload 1M --max-queue 10 --rate-limit 1000"
    " --max-storage 1GiB --keep 2d --client-timeout 900s --answer-timeout 0.5h"
    " --queue-quota 5 --storage-quota 100M"
)
WORKER = f"occlum-serve worker {WORK} {REDIS}"
REMOTE = "occlum-verify --remote $URL"
COMMAND_LINES = [WITH_EVERY_FLAG, WORKER, REMOTE]


@contextmanager
def running(version, command, folder, announcement, **env):
    """Runs a command until the block ends. Gives the match of `announcement` in its output."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            ["bash", "-c", f"exec {command}"],
            cwd=folder,
            env=version.environment(OCCLUM_SERVE_TOKEN=TOKEN, **env),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        output, deadline = Path(log.name), time.monotonic() + PATIENCE
        try:
            while not (found := re.search(announcement, output.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, command
                time.sleep(0.1)
            yield found
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
                print(output.read_text())


@contextmanager
def serving(version, folder, command=SERVE, verify=True, **env):
    """Gives a client that holds the preset token."""
    with (
        running(version, command, folder, r"listening on (\S+)\s", **env) as found,
        httpx.Client(
            base_url=found[1],
            headers=bearer(TOKEN),
            timeout=PATIENCE,
            trust_env=False,
            verify=verify,
            limits=httpx.Limits(keepalive_expiry=0),
        ) as client,
    ):
        yield client


@contextmanager
def queue(version, folder):
    """Runs a Redis. Gives the variable that `REDIS` needs."""
    with tempfile.TemporaryDirectory() as short:  # a socket's path has at most 107 bytes
        env = {"QUEUE": Path(short, "queue")}
        command = "redis-server --port 0 --save '' --unixsocket $QUEUE"
        with running(version, command, folder, "(?i)ready to accept", **env):
            yield env


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def finished(client, location, **options):
    deadline = time.monotonic() + PATIENCE
    while True:
        job = client.get(location, params={"wait": 30}, **options).raise_for_status().json()
        if job["status"] != "pending":
            return job
        assert time.monotonic() < deadline, f"{location} never finished"
