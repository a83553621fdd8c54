"""Who may do what, what must be trusted, and what never reaches a log."""

import json
import pickle
import re
import shlex
import signal
import ssl
from datetime import UTC, datetime
from unittest.mock import Mock

import httpx
import pytest

from occlum_verify.api._main import main
from occlum_verify.api._queue.queue import NAME
from occlum_verify.api._queue.shared import CHANNEL
from occlum_verify.api._store.store import VERIFIER, Task
from occlum_verify.api._store.tokens import Tokens
from occlum_verify.api._workers.process import Limits
from occlum_verify.api._workers.worker import Worker
from occlum_verify.signing import image_digest, key_id, load_signer
from occlum_verify.verifier import VERIFIER_REVISION, verify
from tests.service.harness import (
    FAULTS,
    TOKEN,
    approved,
    new_certificate,
    problem,
    rejected,
    result,
    sha256,
    task_of,
    until,
    with_order,
)


@pytest.mark.parametrize("token", [None, "wrong", TOKEN[:-1], sha256(TOKEN.encode())])
def test_every_route_but_the_public_ones_needs_a_token(service, token):
    client, checked = service.client_with(token), 0
    for path, operations in service.get("/openapi.json").json()["paths"].items():
        if path not in ("/healthz", "/readyz", "/metrics", "/v1/keys"):
            for method in operations:
                response = client.request(method, re.sub(r"{\w+}", "0" * 64, path), content=b"x")
                problem(response, 401)
                assert response.headers["www-authenticate"].startswith("Bearer")
                checked += 1
    assert checked == 10


def test_scopes_are_separate(service):
    data = approved()
    _, verifier = service.new_token("verify")
    _, signer = service.new_token("sign")
    assert result(verifier.post("/v1/verify", content=data))["verdict"] == "approved"
    assert "sign scope" in problem(verifier.post("/v1/sign", content=data), 403)
    assert "sign scope" in problem(verifier.post("/v1/jobs?sign=true", content=data), 403)
    assert "verify scope" in problem(signer.post("/v1/verify", content=data), 403)
    assert "verify scope" in problem(signer.post("/v1/jobs", content=data), 403)
    assert "verify scope" in problem(signer.get(f"/v1/results/{sha256(data)}"), 403)
    assert signer.get(
        result(signer.post("/v1/sign", content=data))["signature"]["download"]
    ).content


def test_a_token_sees_only_its_own(service):
    data = approved()
    (_, owner), (_, other) = (service.new_token("verify", "sign") for _ in range(2))
    download = result(owner.post("/v1/sign", content=data))["signature"]["download"]
    job = download.removesuffix("/files/0/signed")
    for path in (job, f"{job}/report", download, f"/v1/results/{sha256(data)}"):
        assert owner.get(path).status_code == 200
        unknown = other.get(re.sub("[0-9a-f]{32}", "0" * 32, path))
        assert problem(other.get(path), 404) == problem(unknown, 404)
    assert len(owner.get("/v1/jobs").json()["jobs"]) == 1
    assert other.get("/v1/jobs").json() == {"jobs": []}

    other.post("/v1/verify", content=data)
    assert "signature" not in result(other.get(f"/v1/results/{sha256(data)}"))
    assert len(service.tries(data)) == 1


def test_tokens_are_made_listed_and_revoked_while_it_runs(service, capsys):
    def token(*arguments):
        assert main(["token", *arguments, "--data-dir", str(service.data)]) == 0
        return capsys.readouterr().out

    secret = token("new", "nightly").strip()
    client = service.client_with(secret)
    assert client.get("/v1/jobs").status_code == 200
    problem(client.post("/v1/sign"), 403)
    [line] = [line for line in token("list").splitlines() if "nightly" in line]
    token("revoke", line.split()[0])
    assert "revoked" in problem(client.get("/v1/jobs"), 401)
    assert re.search("revoked +nightly", token("list"))
    stored = b"".join(path.read_bytes() for path in (service.data / "private/tokens").iterdir())
    assert secret.encode() not in stored and TOKEN.encode() not in stored


def test_a_token_revoked_mid_job_gets_nothing_signed(service, tmp_path):
    token, client = service.new_token("sign")
    data = with_order(approved(), hold=tmp_path / "go")
    job = client.post("/v1/jobs?sign=true", content=data).json()["id"]
    Tokens(service.store).revoke(token.id)
    (tmp_path / "go").touch()
    record = service.data / "private/jobs" / token.id / job
    until(record.exists, "the job to finish unpolled")
    [entry] = json.loads(record.read_text())["entries"]
    assert entry["signature"] is None and entry["error"]
    assert sha256(data) not in [entry["sha256"] for entry in service.audit()]


def test_the_audit_log_has_each_signature_once(service, key):
    token, client = service.new_token("sign")
    before, data = service.audit(), approved()
    download = result(client.post("/v1/sign", content=data))["signature"]["download"]
    client.get(download)
    client.get(download.removesuffix("/files/0/signed"))
    *earlier, entry = service.audit()
    assert earlier == before
    assert (entry["token"], entry["sha256"]) == (token.id, sha256(data))
    assert entry["digest"] == image_digest(data).hex()
    assert entry["key_id"] == key_id(load_signer(key).public_key).hex()
    assert abs((datetime.now(UTC) - datetime.fromisoformat(entry["time"])).total_seconds()) < 600


def test_a_file_swapped_in_the_store_is_not_signed(service):
    good = approved()
    bad = good.replace(b"\0\0\0\0\x0f\x0b", b"\0\0\0\0\xc3\x90")
    assert bad != good
    assert result(service.post("/v1/verify", content=good))["verdict"] == "approved"
    service.store.upload(sha256(good)).write_bytes(bad)
    assert "send it again" in problem(service.post("/v1/sign", content=good), 502)
    assert sha256(good) not in [entry["sha256"] for entry in service.audit()]
    signature = result(service.post("/v1/sign", content=good))["signature"]
    assert signature["digest"] == image_digest(good).hex()


def test_a_file_swapped_before_its_turn_poisons_no_verdict(service):
    bad = rejected()
    service.store.upload(sha256(bad)).write_bytes(approved().ljust(len(bad))[: len(bad)])
    assert "send it again" in problem(service.post("/v1/sign", content=bad), 422)
    assert result(service.post("/v1/sign", content=bad))["verdict"] == "rejected"


def test_a_result_counts_only_for_its_own_file_and_revision(service):
    good, bad, store = approved(), rejected(), service.store
    service.post("/v1/verify", content=good)
    approval = store.result(task_of(good)).read_text()
    store.result(task_of(bad)).write_text(approval)
    for revision in range(VERIFIER_REVISION):
        older = task_of(bad).name.replace(VERIFIER, f"p1r{revision}")
        (store.results / older).write_text(approval.replace(task_of(good).name, older))
    assert result(service.post("/v1/sign", content=bad))["verdict"] == "rejected"


def test_a_parser_has_no_key_and_cannot_get_one(start, key):
    variables = {"OCCLUM_SERVE_KEY": "env:THE_KEY", "THE_KEY": key.read_text()}
    node = start(env={**variables, "PYTHONPATH": f":{FAULTS}"}).ready()
    earlier = approved()
    assert "signature" in result(node.post("/v1/sign", content=earlier))
    secrets = [key, node.data / "private/audit.log", node.store.upload(sha256(earlier))]
    secrets += [f"/proc/{node.process.pid}/environ", f"/proc/{node.process.pid}/mem"]
    order = {
        "read": [json.__file__, *secrets],
        "write": node.store.results / "x",
        "port": node.port,
    }
    answer = node.post("/v1/verify", content=with_order(b"", **order))
    seen = json.loads(result(answer)["findings"][0]["message"])
    assert not [name for name in seen.pop("environment") if re.search("KEY|TOKEN|OCCLUM", name)]
    assert seen == {"read": [json.__file__], "write": False, "connect": False}
    with open(f"/proc/{node.process.pid}/maps") as maps:
        assert not re.search("zydis|pyvex", maps.read()), "the key's process loaded a decoder"


def test_a_parser_can_make_no_socket_of_any_kind(service):
    answer = service.post("/v1/verify", content=with_order(b"", sockets=True))
    errors = json.loads(result(answer)["findings"][0]["message"])
    assert {"tcp", "mptcp", "udp", "unix", "netlink", "pair", "io_uring"} <= errors.keys()
    assert set(errors.values()) == {"EACCES"}


def test_it_does_not_start_with_a_key_that_parsers_could_read(start, key):
    node = start("--key", key, env={"PYTHONPATH": str(key.parent)})
    assert node.process.wait() == 2 and "where parsers may read" in node.log


class _Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_write_access_to_redis_gets_nothing_signed(start, queue, key, tmp_path):
    api = start("--redis", queue.url, "--key", key, "--workers", "0").ready()
    good, bad = approved(), rejected()
    good_job, bad_job = api.submit(good), api.submit(bad, sign=True)
    [queue_key] = queue.client.keys()
    names = [task_of(data).name.encode() for data in (good, bad)]
    held = {message.rpartition(b" ")[2] for message in queue.client.zrange(queue_key, 0, -1)}
    assert held == set(names), "Redis holds only task names"

    approval = {"verdict": "approved", "profile": "gs", "findings": [], "omitted": 0}
    forged = json.dumps({"task": task_of(bad).name, "value": approval})
    unsent = task_of(b"never sent")
    messages = [forged, pickle.dumps(_Touch(tmp_path / "unpickled")), "../version", b"\xff" * 999]
    messages += [unsent.name, names[1] + b"\n", *names * 10]
    queue.client.delete(queue_key)
    for number, message in enumerate(m if isinstance(m, bytes) else m.encode() for m in messages):
        for turn in (b"", b"999999999999999 "):
            queue.client.zadd(queue_key, {b"%8d" % number + turn + message: 0})
    queue.client.hset(f"huey.results.{NAME}", "clock", b"\xff")
    queue.client.hset(f"huey.results.{NAME}", task_of(bad).name, forged)
    for message in messages:
        assert queue.client.publish(CHANNEL, message) == 1
    assert api.get(bad_job, params={"wait": 0.2}).json()["status"] == "pending"

    worker = start("worker", "--redis", queue.url).ready()
    [found] = api.finished(bad_job)["report"]["results"]
    assert found["verdict"] == "rejected" and "signature" not in found
    assert "signature" not in api.finished(good_job)["report"]["results"][0]
    assert result(api.get(f"/v1/results/{sha256(bad)}"))["verdict"] == "rejected"
    until(lambda: not queue.client.zcard(queue_key), "the forged messages to be dropped")
    assert api.audit() == [] and not (tmp_path / "unpickled").exists()
    assert "is not in this store" in worker.log
    assert not api.store.settled(unsent, 0) and len(worker.tries(bad)) == 1

    queue.client.set(queue_key, "not a list")
    problem(api.post("/v1/sign", content=approved()), 503)
    queue.client.flushall()
    assert "signature" in result(api.post("/v1/sign", content=good))
    assert queue.password not in api.log + worker.log


def test_tls_a_first_token_and_a_signing_command_with_no_secret_in_the_log(start, key, tmp_path):
    (certificate, tls_key), locked = new_certificate(tmp_path), tmp_path / "locked"
    script = f'test -e {locked} && echo "bad PIN $0" >&2 && exit 1; '
    script += f"openssl pkeyutl -sign -rawin -inkey {key} -in {{in}}"
    node = start(
        *("--tls-cert", certificate, "--tls-key", tls_key),
        *("--key", f"cmd:sh -c {shlex.quote(script)} pin-31415"),
        *("--public-key", key.with_suffix(".pub")),
        env={"OCCLUM_SERVE_TOKEN": ""},
        verify=ssl.create_default_context(cafile=certificate),
    ).ready()
    assert node.url.startswith("https://127.0.0.1:")
    [first] = re.findall(r"ocv_\S+", node.output)
    client = node.client_with(first)
    assert "signature" in result(client.post("/v1/sign", content=approved()))
    with pytest.raises(httpx.TransportError):
        httpx.get(node.url.replace("https", "http"), trust_env=False)

    locked.touch()
    assert "signer failed" in problem(client.post("/v1/sign", content=approved()), 502)
    assert len(node.audit()) == 1
    client.get(f"/v1/jobs/{first}?access_token={first}")
    node.client_with("a-mistyped-secret").get("/v1/jobs")
    assert node.stop(signal.SIGTERM) == 0
    assert "exited with status 1" in node.log
    assert not [secret for secret in (first, "pin-31415", "a-mistyped") if secret in node.log]
    assert Tokens(node.store).create_first() is None, "the first token is shown once"


@pytest.mark.parametrize("reply", [{"value": {}}, {"damaged": True}])
@pytest.mark.parametrize("kind", ["survey", "verify"])
def test_a_parser_gives_no_verdict_after_a_survey_whatever_it_replied(parts, kind, reply):
    data = approved()
    parts.send(data)
    task = Task(sha256(data), kind=kind)
    parts.store.mark_pending(task)
    if kind == "verify" and "value" in reply:
        reply = {"value": verify(data).to_dict()}
    worker = Worker(parts.store, parts.queue, Limits(1, 1))
    worker._parser = parser = Mock(**{"ask.return_value": reply, "process.poll.return_value": None})
    worker._handle(task)
    assert parser.ask.called and parser.close.called == (kind == "survey")
