"""The store, the audit log and tokens, with no server."""

import json
import os
import resource
import signal
import socket
import time
from dataclasses import replace

import pytest

from occlum_verify.api._errors import Problem, SetupError
from occlum_verify.api._http.views import JobView
from occlum_verify.api._signing.keyring import Keyring, Trust
from occlum_verify.api._signing.notary import NotSigned
from occlum_verify.api._store.store import Store
from occlum_verify.api._workers.process import Limits, Parser
from occlum_verify.api._workers.worker import Worker
from occlum_verify.signing import (
    SigningError,
    generate_signer,
    key_id,
    parse_trust,
    public_pem,
)
from tests.service.harness import approved, rejected, sha256, task_of
from tests.service.parts import DAY, Parts


def test_what_is_unused_expires_and_what_is_unfinished_does_not(parts):
    old, reused, waiting = approved(), approved(), approved()
    jobs = [parts.submit(old, sign=True), parts.submit(reused), parts.submit(waiting, work=False)]
    (parts.store.uploads / ".partial-5eed").touch()
    parts.age(DAY - 100)
    parts.submit(reused, work=False)
    parts.age(200)
    (parts.store.uploads / ".partial-ba5e").touch()
    parts.jobs.space.sweep()
    assert [parts.has(data) for data in (old, reused, waiting)] == [False, True, True]
    assert [parts.store.settled(task_of(data), 0) for data in (old, reused)] == [False, True]
    assert [bool(parts.jobs.records.find(parts.token.id, job.id)) for job in jobs] == [
        False,
        False,
        True,
    ]
    assert not parts.jobs.holdings.owns(parts.token.id, sha256(old))
    assert [path.name for path in parts.store.uploads.glob(".*")] == [".partial-ba5e"]
    assert parts.audit_log.read_text() and parts.tokens.valid(parts.token.hash)


def test_the_least_recently_used_makes_room(parts):
    files = [bytes([number]) * 200_000 for number in range(12)]
    for data in files:
        parts.jobs.space._next_forced_sweep = 0
        parts.submit(data)
        parts.age(100)
        assert sum(path.stat().st_size for path in parts.store.uploads.iterdir()) < 1 << 20
    kept = [parts.has(data) for data in files]
    assert kept == sorted(kept) and kept[-3:] == [True] * 3


def test_unfinished_work_is_never_removed_to_make_room(parts):
    files = [bytes([number]) * 300_000 for number in range(4)]
    for data in files[:3]:
        parts.submit(data, work=False)
    parts.age(100)
    with pytest.raises(Problem) as refusal:
        parts.submit(files[3])
    assert refusal.value.status == 507
    assert sorted(os.listdir(parts.store.uploads)) == sorted(map(sha256, files[:3]))


def test_a_job_whose_results_were_removed_is_gone(parts):
    job = parts.submit(data := approved())
    parts.store.result(task_of(data)).unlink()
    with pytest.raises(Problem) as refusal:
        JobView(parts, job).results()
    assert refusal.value.status == 410


def test_a_job_of_an_earlier_verifier_is_shown_with_its_own_findings_only(parts):
    job = replace(parts.submit(data := approved(), sign=True), finished_by="p1r0")
    with pytest.raises(Problem, match="expired"):
        JobView(parts, job).results()
    earlier = replace(task_of(data), verifier="p1r0")
    parts.store.record(earlier, parts.store.value(task_of(data)))
    report = json.loads(JobView(parts, job).report_answer().body)
    assert report["tool"]["verifier_revision"] == 0 and report["summary"]["approved"] == 1
    with pytest.raises(NotSigned, match="not approved"):
        parts.notary.sign(earlier, token_hash=parts.token.hash, job="0", path="a")


def test_a_very_long_batch_is_reported_file_by_file(parts):
    job = parts.submit(data := rejected())
    job = replace(job, entries=job.entries * 1000)
    assert len(JobView(parts, job).results()) == 1000
    with parts.store.result(task_of(data)).open("a") as record:
        record.write(" " * 40_000)
    with pytest.raises(Problem, match="file=N"):
        JobView(parts, job).results()
    assert len(JobView(parts, job).results(999)) == 1
    assert json.loads(JobView(parts, job).job_answer().body)["report"] is None


def test_a_damaged_job_holds_up_no_other(parts):
    files = [approved() for _ in range(5)]
    jobs = [parts.submit(data, work=False) for data in files]
    for data in files:
        parts.work(data)
    parts.store.record(task_of(files[2]), {})
    with pytest.raises(KeyError):
        parts.upkeep.run(parts.advance)
    finished = [parts.jobs.records.find(parts.token.id, job.id).finished for job in jobs]
    assert finished == [True, True, False, True, True]


def test_earlier_keys_are_published_beside_the_one_in_use(tmp_path):
    def published(signer, name):
        return parse_trust(Keyring(signer, Trust.read(str(tmp_path / name))).published())

    old, new = generate_signer(), generate_signer()
    (tmp_path / "old.pub").write_bytes(b"\xef\xbb\xbf" + public_pem(old.public_key).strip())
    assert set(published(new, "old.pub").keys.values()) == {old.public_key, new.public_key}

    (tmp_path / "trust").write_text(f"occlum-trust 1\nrevoked-key {old.public_key.hex()}")
    assert published(new, "trust").is_revoked(key_id(old.public_key))
    with pytest.raises(SigningError, match="revokes the key"):
        published(old, "trust")


def test_a_failure_answers_only_the_jobs_that_waited_for_it(parts):
    waiting = parts.submit(data := approved(), work=False)
    parts.store.record_failure(task_of(data), "it took too long")
    parts.store.marker(task_of(data)).unlink()
    later = parts.submit(data, work=False)
    assert not later.finished and parts.store.pending_tasks() == [task_of(data)]
    assert "too long" in parts.advance(waiting).entries[0].error
    parts.work(data)
    assert parts.advance(later).entries[0].verdict == "approved"


def test_a_failure_that_the_first_release_kept_answers_no_job(parts):
    task = task_of(data := approved())
    record = {"task": task.name, "reason": "an internal error", "retry_at": time.time() + 600}
    parts.store.failure(task).write_text(json.dumps(record))
    assert not parts.submit(data, work=False).finished


def test_a_task_whose_marker_was_lost_is_started_again(parts):
    parts.submit(data := approved(), work=False)
    parts.store.marker(task_of(data)).unlink()
    parts.upkeep.run(parts.advance)
    assert parts.store.pending_tasks() == [task_of(data)]


def test_the_notary_takes_no_callers_word(parts):
    def sign(data, token=parts.token):
        return parts.notary.sign(task_of(data), token_hash=token.hash, job="0", path="a")

    good, bad, unchecked = approved(), rejected(), approved()
    parts.submit(good)
    parts.submit(bad)
    parts.submit(unchecked, work=False)
    for data in (bad, unchecked):
        with pytest.raises(NotSigned, match="not approved"):
            sign(data)
    with pytest.raises(NotSigned, match="token"):
        sign(good, parts.tokens.create("reader", ["verify"])[0])
    assert parts.audit_log.read_text() == ""
    assert sign(good)[1] == len(good) + 176


def test_no_signature_is_released_unless_the_audit_log_has_it(parts, caplog):
    for _ in range(4):
        parts.submit(approved(), sign=True)
    before = parts.audit_log.read_bytes()
    job = parts.submit(data := approved(), sign=True, work=False)
    parts.work(data)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 50, limits[1]))
    try:
        assert not parts.advance(job).finished
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert parts.audit_log.read_bytes() == before and "too large" in caplog.text
    assert parts.jobs.records.find(parts.token.id, job.id).entries[0].signature is None

    assert parts.advance(job).entries[0].signature
    assert json.loads(parts.audit_log.read_bytes()[len(before) :])["job"] == job.id


def test_a_torn_audit_line_spoils_no_other(parts):
    parts.audit_log.write_text('{"version": 1, "ti')
    job = parts.submit(approved(), sign=True)
    torn, whole = parts.audit_log.read_text().splitlines()
    assert torn == '{"version": 1, "ti' and json.loads(whole)["job"] == job.id


def test_a_new_preset_replaces_the_old_and_a_revoked_one_stays_so(parts):
    tokens = parts.tokens
    first = tokens.preset("first")
    assert tokens.preset("first") == first == tokens.authenticate("first")
    assert first.scopes == ["verify", "sign"]
    second = tokens.preset("second")
    assert tokens.authenticate("first") is None and tokens.valid(parts.token.hash)
    assert tokens.preset("first").revoked and tokens.authenticate("second")
    tokens.revoke(second.id)
    assert tokens.preset("second").revoked and tokens.authenticate("second") is None


def test_the_store_has_a_version(tmp_path):
    Store(tmp_path)
    assert (tmp_path / "version").read_text() == "occlum-serve store 1\n"
    (tmp_path / "version").write_text("occlum-serve store 2\n")
    with pytest.raises(SetupError, match=r"store 2.*store 1"):
        Store(tmp_path)


def test_a_directory_of_other_files_is_not_taken_over(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "thesis.tex").touch()
    with pytest.raises(SetupError, match="no store"):
        Store(tmp_path)


def test_a_store_that_others_can_write_is_refused(tmp_path):
    tmp_path.chmod(0o755)
    store = Store(tmp_path)
    assert store.uploads.stat().st_mode & 0o777 == 0o700
    for directory in (store.results, tmp_path):
        directory.chmod(0o775)
        with pytest.raises(SetupError, match="others can write"):
            Store(tmp_path)
        directory.chmod(0o700)


def test_a_weak_preset_works_only_on_loopback(parts):
    parts.tokens.preset("x")
    _, strong = parts.tokens.create("strong", ["sign"])
    assert parts.tokens.authenticate("x")
    parts.tokens.admit_weak = False
    assert parts.tokens.authenticate("x") is None and parts.tokens.authenticate(strong)


def test_a_node_with_no_key_leaves_a_job_to_one_that_has_it(parts):
    job = parts.submit(data := approved(), sign=True, work=False)
    parts.work(data)
    assert not Parts(parts.store.root, key=False).advance(job).finished
    assert parts.advance(job).entries[0].signature


@pytest.mark.parametrize("fault", ["a failed read", "a stray reply"])
def test_no_file_gets_the_reply_about_another(parts, monkeypatch, fault):
    good, bad = approved(), rejected()
    for data in (good, bad):
        parts.submit(data, work=False)
    worker = Worker(parts.store, parts.queue, Limits(180, 4 << 30))
    try:
        parser = worker.warm_parser()
        if fault == "a stray reply":
            with parts.store.upload(sha256(good)).open("rb") as file:
                socket.send_fds(parser._channel, [task_of(good).name.encode()], [file.fileno()])
            worker._handle(task_of(bad))
            assert not parts.store.settled(task_of(bad), 0)
        else:

            def no_memory(*_):
                raise OSError(12, "Cannot allocate memory")

            with monkeypatch.context() as patch, pytest.raises(OSError, match="allocate"):
                patch.setattr(Parser, "_read", no_memory)
                worker._handle(task_of(good))
        assert parser.process.poll() is not None
        worker._handle(task_of(bad))
    finally:
        worker.drop_parser()
    assert parts.store.report(task_of(bad)).findings[0].rule == "return-instruction"
