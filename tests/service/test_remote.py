"""`occlum-verify --remote`, against the real service and against one that misbehaves."""

import base64
import subprocess
import sys

import pytest

from occlum_verify.cli.verify._remote import Remote, RemoteError
from occlum_verify.signing import attach, generate_signer, sign_approved
from occlum_verify.verifier import Report, verify
from tests.service.harness import TOKEN, approved, rejected, with_order
from tests.service.scripted import answer_about, scripted_fixture  # noqa: F401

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
    (tmp_path / "split.elf").write_bytes(approved(policy=2))
    (tmp_path / "bad.elf").write_bytes(rejected())
    (tmp_path / "empty").touch()
    return run


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("good.elf", 0),
        ("good.elf bad.elf empty -j2", 1),
        ("--format json --require-profile mpx good.elf bad.elf", 1),
        ("--format json good.elf split.elf", 0),
        ("--format json --require-policy 2 good.elf split.elf bad.elf empty", 1),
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
    ("status", "code", "advice"),
    [(429, "queue-quota", "cancel some"), (507, "storage-quota", "higher quota")],
)
def test_a_quota_comes_with_advice(scripted, status, code, advice):
    scripted.answers.append((status, {"detail": "used up", "code": code}, {"Retry-After": 1000}))
    with pytest.raises(RemoteError, match=f"{status}: used up .*{advice}"):
        scripted.remote.check(b"", sign=True)


def test_a_job_that_it_gives_up_on_is_cancelled(scripted):
    scripted.answers += [{"id": "1", "status": "pending"}, *[(503, b"", {})] * 8]
    with pytest.raises(RemoteError, match="503"):
        scripted.remote.check(b"", sign=True)
    assert scripted.asked[-2:] == ["/v1/jobs/1?wait=20", "/v1/jobs/1/cancel"]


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

    right = sign_approved(data, Report(profile="gs", findings=()), signer)
    assert check(right) == attach(data, right)
    for block, message in [
        (sign_approved(approved(), Report(profile="gs", findings=()), signer), "does not match"),
        (sign_approved(data, Report(profile="gs", findings=()), generate_signer()), "not trusted"),
        (sign_approved(data, Report(profile="mpx", findings=()), signer), "wrong profile"),
        (right[:100] + bytes([right[100] ^ 1]) + right[101:], "not valid"),
        (right[:-1], "damaged"),
    ]:
        with pytest.raises(RemoteError, match=message):
            check(block)
