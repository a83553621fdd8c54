"""`occlum-verify --remote`, against the real service and against one that misbehaves."""

import base64
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from occlum_verify.cli.verify import _remote
from occlum_verify.cli.verify._remote import Remote, RemoteError
from occlum_verify.reports._formats import to_json
from occlum_verify.reports._results import Result
from occlum_verify.signing import attach, generate_signer, sign_approved
from occlum_verify.verifier import Report, verify
from tests.service.harness import TOKEN, approved, rejected, sha256, with_order

# The service's libraries cannot be imported, as where the extra is not installed.
WITHOUT_EXTRA = """
import sys
sys.modules.update(dict.fromkeys("fastapi starlette pydantic uvicorn huey redis httpx".split()))
from occlum_verify.cli.verify._main import main
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("OCCLUM_VERIFY_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def command(tmp_path):
    def run(*arguments):
        line = [sys.executable, "-c", WITHOUT_EXTRA, *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    (tmp_path / "good.elf").write_bytes(approved())
    (tmp_path / "bad.elf").write_bytes(rejected())
    (tmp_path / "empty").touch()
    return run


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("good.elf", 0),
        ("good.elf bad.elf empty -j2", 1),
        ("--format json --require-profile mpx good.elf bad.elf", 1),
        ("--format sarif bad.elf missing.elf", 2),
    ],
)
def test_it_behaves_like_the_local_command(service, command, arguments, status):
    local = command(*arguments.split())
    assert local[0] == status
    assert command("--remote", service.url, *arguments.split()) == local


def test_it_signs_as_the_local_command_does(service, key, command, tmp_path):
    remote = ["--remote", f"{service.url}/v1/", "--sign", "remote"]
    assert command("good.elf", "--sign", key, "-o", "here")[0] == 0
    assert command("good.elf", *remote, "-o", "there")[0] == 0
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()
    assert service.audit()[-1]["path"] == "good.elf"
    assert command("bad.elf", *remote, "-o", "never")[0] == 1
    assert not (tmp_path / "never").exists()


def test_the_audit_log_gets_the_name_of_the_file(service):
    Remote(service.url).check(approved(), sign=True, name="d/" * 600 + "not UTF-8: \udcff.elf")
    assert service.audit()[-1]["path"].endswith("d/not UTF-8: ?.elf")


def test_a_known_file_is_not_uploaded_again(service):
    data, jobs = rejected(), []
    for _ in range(2):
        assert Remote(service.url).check(data) == (verify(data), None)
        jobs.append(service.get("/v1/jobs?limit=1").json())
    assert jobs[0] == jobs[1]


def test_refusals_are_errors_with_their_cause(service, command, monkeypatch):
    with pytest.raises(RemoteError, match=r"413.*4194304 bytes"):
        Remote(service.url).check(bytes(20 << 20))
    with pytest.raises(RemoteError, match="could not be checked"):
        Remote(service.url).check(with_order(approved(), **{"raise": True}))
    monkeypatch.setenv("OCCLUM_VERIFY_TOKEN", "a-wrong-secret")
    status, output, errors = command("--remote", service.url, "good.elf")
    assert status == 2 and "unknown or revoked" in errors and "a-wrong" not in output + errors


@pytest.mark.parametrize(
    "url",
    ["localhost:8000", "file:///etc", "http://", "http://u:secret@h", "http://h:x", "http://[1"],
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(RemoteError, match="takes a URL") as refusal:
        Remote(url)
    assert "secret" not in str(refusal.value)


def test_plain_http_beyond_loopback_gets_a_warning(capsys):
    for url, warned in [("http://a.invalid", 1), ("https://a.invalid", 0), ("http://[::1]", 0)]:
        Remote(url)  # which connects to nothing
        assert capsys.readouterr().err.count("use https://") == warned


def test_a_missing_token_is_named(monkeypatch):
    for name in _remote.TOKEN_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(RemoteError, match="OCCLUM_VERIFY_TOKEN"):
        Remote("http://127.0.0.1")


@pytest.fixture
def scripted(monkeypatch):
    """A server that gives `answers` in turn, and a clock that moves only by sleeping."""
    script = SimpleNamespace(answers=[], asked=[], sleeps=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            script.asked.append(self.path)
            if (answer := script.answers.pop(0)) is not None:
                status, body, headers = answer if isinstance(answer, tuple) else (200, answer, {})
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

    clock = SimpleNamespace(sleep=script.sleeps.append, monotonic=lambda: sum(script.sleeps))
    monkeypatch.setattr(_remote, "time", clock)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        script.remote = Remote(f"http://127.0.0.1:{server.server_port}")
        yield script
        server.shutdown()


def answer_about(data, report=None, **extra):
    report = verify(data) if report is None else report
    return to_json([Result(path="upload", report=report, extra={"sha256": sha256(data), **extra})])


def test_it_retries_with_back_off_and_honours_retry_after(scripted):
    data = approved()
    cut_off = (200, b"{", {"Content-Length": 100})
    scripted.answers += [None, (503, b"", {}), cut_off, (429, b"", {"Retry-After": 30})]
    scripted.answers += [(404, b"", {}), (502, b"", {}), {"id": "1", "status": "pending"}, None]
    scripted.answers += [{"status": "done", "report": answer_about(data)}]
    assert scripted.remote.check(data)[0].approved
    assert scripted.sleeps[0] < scripted.sleeps[2] < 2 and scripted.sleeps[3] > 30
    assert scripted.asked[-1] == scripted.asked[-2] == "/v1/jobs/1?wait=20"


@pytest.mark.parametrize(
    ("answer", "message", "tries"),
    [
        (None, "cannot reach", 7),
        ((503, {"detail": "no queue"}, {}), "503: no queue", 7),
        ((429, b"", {"Retry-After": 1000}), "429", 1),
        ((403, b"<html>", {}), "403", 1),
        ((302, b"", {"Location": "/elsewhere"}), "302", 1),
    ],
)
def test_it_gives_up(scripted, answer, message, tries):
    scripted.answers += [answer] * 10
    with pytest.raises(RemoteError, match=message):
        scripted.remote.check(b"")
    assert len(scripted.asked) == tries


def test_an_answer_is_checked_against_the_file(scripted):
    good, bad, approval = approved("gs"), rejected(), Report(profile="gs", findings=())
    contradictory, old = answer_about(bad), answer_about(good)
    contradictory["results"][0]["verdict"] = "approved"
    old["tool"]["verifier_revision"] = 0
    for data, answer, message in [
        (bad, answer_about(good), "another file"),
        (b"text", answer_about(b"text", approval), "not laid out"),
        (good, answer_about(good, Report(profile="mpx", findings=())), "wrong profile"),
        (good, old, "older verifier"),
        (bad, contradictory, "not what occlum-serve sends"),
        (good, b"<html>", "not what occlum-serve sends"),
        (good, [1], "not what occlum-serve sends"),
    ]:
        scripted.answers.append(answer)
        with pytest.raises(RemoteError, match=message):
            scripted.remote.check(data)
    scripted.answers += [answer_about(good)] * 2
    with pytest.raises(RemoteError, match="wrong profile"):
        scripted.remote.check(good, require_profile="mpx")
    assert scripted.remote.check(good, require_profile="gs")[0].approved


def test_a_signature_is_checked_against_the_file_and_the_key(scripted):
    data, signer = approved(), generate_signer()
    keys = f"occlum-trust 1\nkey {signer.public_key.hex()}\n".encode()

    def check(block):
        answer = answer_about(data, signature={"block": base64.b64encode(block).decode()})
        scripted.answers[:] = [{"id": "1", "status": "done", "report": answer}, keys]
        return scripted.remote.check(data, sign=True)[1]

    right = sign_approved(data, "gs", signer)
    assert check(right) == attach(data, right)
    for block, message in [
        (sign_approved(approved(), "gs", signer), "does not match"),
        (sign_approved(data, "gs", generate_signer()), "not trusted"),
        (sign_approved(data, "mpx", signer), "wrong profile"),
        (right[:100] + bytes([right[100] ^ 1]) + right[101:], "not valid"),
        (right[:-1], "damaged"),
    ]:
        with pytest.raises(RemoteError, match=message):
            check(block)
