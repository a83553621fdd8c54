"""Main's service opens a data directory that a release has used."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.release import service
from tests.release.compare import FREE, assert_kept


def token_list(version, folder):
    lines = version.run("occlum-serve", "token", "list", "--data-dir=data", cwd=folder).stdout
    return {row[-1]: row for row in map(str.split, lines.splitlines()[1:])}


def answers(client, job):
    """All that there is to read of a finished job, whose first file was signed."""
    paths = [job, f"{job}/report", f"{job}/report?format=sarif", f"{job}/report?file=1"]
    found = {path: client.get(path).raise_for_status().json() for path in paths}
    found["signed"] = client.get(f"{job}/files/0/signed").raise_for_status().content.hex()
    return found


@pytest.fixture(scope="module")
def left(old, stored, tmp_path_factory):
    """What the release left behind, and what it had answered."""
    folder = shutil.copytree(stored, tmp_path_factory.mktemp("store") / "work")

    def token(*words):
        return old.run(
            "occlum-serve", "token", *words, "--data-dir=data", cwd=folder
        ).stdout.strip()

    def submit(client, *names):
        form = [("file", (name, (stored / name).read_bytes())) for name in names]
        return client.post("/v1/jobs?sign=true", files=form).raise_for_status().headers["location"]

    tokens = {
        "signs": token("new", "signs", "--scope=verify", "--scope=sign"),
        "verifies": token("new", "verifies"),
        "revoked": token("new", "revoked"),
    }
    token("revoke", token_list(old, folder)["revoked"][0])
    with service.serving(old, folder) as client:
        done = submit(client, "hello.elf", "wipe.elf")
        service.finished(client, done)
        read = answers(client, done)
    # With a queue that no worker reads, a job stays unfinished.
    with service.queue(old, folder) as queue:
        command = f"{service.SERVE} {service.REDIS} --workers 0"
        with service.serving(old, folder, command, **queue) as client:
            unfinished = submit(client, "status.elf", "hello.c", "hello.elf")
            assert client.get(unfinished).json()["status"] == "pending"
    return SimpleNamespace(
        folder=folder,
        tokens=tokens,
        listed=token_list(old, folder),
        done=done,
        read=read,
        unfinished=unfinished,
        audit=(folder / "data/private/audit.log").read_text(),
    )


@pytest.fixture(scope="module")
def client(new, left):
    with service.serving(new, left.folder) as client:
        yield client


def test_tokens_keep_their_scopes_and_stay_revoked(new, left, client):
    assert_kept(left.listed, token_list(new, left.folder))
    expected = {"signs": [200, 200], "verifies": [200, 403], "revoked": [401, 401]}
    for name, secret in left.tokens.items():
        options = {"content": b"no program", "headers": service.bearer(secret)}
        statuses = [client.post(f"/v1/{to}", **options).status_code for to in ("verify", "sign")]
        assert statuses == expected[name], name
    assert client.get(left.done, headers=service.bearer(left.tokens["signs"])).status_code == 404


def test_a_finished_job_keeps_its_reports_and_its_download(left, client):
    assert_kept(left.read, answers(client, left.done), FREE - {"verifier_revision"})
    page = client.get(f"{left.done}/report?format=html&file=1").raise_for_status()
    assert "unproven-access" in page.text


def test_jobs_are_still_listed(left, client):
    listed = [f"/v1/jobs/{job['id']}" for job in client.get("/v1/jobs").json()["jobs"]]
    assert listed[-2:] == [left.unfinished, left.done]


def test_an_unfinished_job_finishes(old, left, client):
    job = service.finished(client, left.unfinished)
    results = job["report"]["results"]
    assert [result["verdict"] for result in results] == ["approved", "rejected", "approved"]
    signed = client.get(results[0]["signature"]["download"]).raise_for_status().content
    (left.folder / "downloaded").write_bytes(signed)
    old.run("occlum-load", "--trust=release.pub", "downloaded", "7", status=7, cwd=left.folder)


def test_the_audit_log_grows_by_lines_of_the_same_form(left, client, stored):
    client.post("/v1/sign?name=hello.elf", content=(stored / "hello.elf").read_bytes())
    log = (left.folder / "data/private/audit.log").read_text()
    assert log.startswith(left.audit) and log != left.audit
    lines = [json.loads(line) for line in log.splitlines()]
    assert_kept(
        lines[0], [x for x in lines if x["path"] == "hello.elf"][-1], FREE | {"time", "job"}
    )
