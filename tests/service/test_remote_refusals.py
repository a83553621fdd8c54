"""`--remote --sign remote` writes nothing that its own store or the service's revokes."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from occlum_verify.cli.key import _main as _key
from occlum_verify.verifier import VERIFIER_REVISION
from tests.cli import tools
from tests.service.harness import TOKEN, approved, until, with_order
from tests.service.scripted import serving

BINARY = ("--binary app.elf", "revokes this binary")
KEY = ("--key release.pub", "revokes the signing key")
REVISION = (f"--below-revision {VERIFIER_REVISION + 1}", "below the trust store's min-revision")
ENVIRONMENT = tools.environment(OCCLUM_VERIFY_TOKEN=TOKEN)


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    Path("app.elf").write_bytes(approved())
    Path("release.pub").symlink_to(key.with_suffix(".pub"))
    assert _key.main(["add", "trust.txt", "release.pub"]) == 0


def sign(node, *options):
    remote = ("--remote", node.url, "--sign", "remote")
    return tools.run("occlum-verify", "app.elf", *remote, *options, env=ENVIRONMENT)


@pytest.mark.parametrize(("what", "reason"), [BINARY, (KEY[0], "a revoked key"), REVISION])
def test_the_clients_store(service, what, reason):
    assert sign(service, "--trust", "trust.txt", "-o", "before").returncode == 0
    assert _key.main(["revoke", "trust.txt", *what.split()]) == 0
    done = sign(service, "--trust", "trust.txt", "-o", "after")
    assert done.returncode == 2 and "trust.txt would refuse" in done.stderr
    assert reason in done.stderr and not os.path.exists("after")


def test_no_signature_is_asked_for_below_the_clients_lowest_policy(start, key):
    node = start("--key", key).ready()
    assert _key.main(["revoke", "trust.txt", "--below-policy", "2"]) == 0
    done = sign(node, "--trust", "trust.txt", "-o", "after")
    assert done.returncode == 2 and "min-policy" in done.stderr and not os.path.exists("after")
    assert sign(node, "-o", "after").returncode == 0
    assert len(node.audit()) == 1


def test_the_services_store(start, key):
    node = start("--key", key, "--trust", "trust.txt").ready()
    assert sign(node, "-o", "before").returncode == 0
    clean = Path("trust.txt").read_text()
    for what, reason in (BINARY, KEY, REVISION):
        published = node.get("/v1/keys").text
        Path("trust.txt").write_text(clean)
        assert _key.main(["revoke", "trust.txt", *what.split()]) == 0
        node.process.send_signal(signal.SIGHUP)
        until(lambda old=published: node.get("/v1/keys").text != old, "the reload")
        done = sign(node, "-o", "after")
        assert done.returncode == 2 and reason in done.stderr and not os.path.exists("after")


def test_a_signal_cancels_the_job(start, tmp_path):
    service = start().ready()
    data = with_order(approved(), hold=tmp_path / "never")
    Path("held.elf").write_bytes(data)
    command = ["occlum-verify", "held.elf", "--remote", service.url]
    with subprocess.Popen(command, env=ENVIRONMENT) as process:
        until(lambda: service.tries(data), "the job to start")
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    [job] = service.get("/v1/jobs", params={"name": "held.elf"}).json()["jobs"]
    assert job["cancelled"]


@pytest.mark.parametrize("answered", [True, False])
def test_a_signal_before_the_job_is_named(answered):
    def late():
        process.terminate()
        if not answered:
            process.wait()
            return None
        time.sleep(0.3)
        return {"id": "1", "status": "pending"}

    with serving() as server:
        server.answers += [(404, b"", {}), late, {}]
        command = ["occlum-verify", "app.elf", "--remote", server.url]
        process = subprocess.Popen(command, env=ENVIRONMENT)
        assert process.wait() == -signal.SIGTERM
    assert server.asked[2:] == (["/v1/jobs/1/cancel"] if answered else [])


@pytest.mark.parametrize("status", [429, 503])
def test_no_upload_is_tried_again_after_a_signal(status):
    def refusal():
        process.terminate()
        return status, b"", {"Retry-After": "1"}

    with serving() as server:
        server.answers += [(404, b"", {}), refusal, {"id": "1", "status": "pending"}, {}]
        command = ["occlum-verify", "app.elf", "--remote", server.url]
        process = subprocess.Popen(command, env=ENVIRONMENT)
        assert process.wait() == -signal.SIGTERM
    assert server.asked[2:] == []
