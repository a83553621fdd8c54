"""Tokens take turns, keep to their quotas, and can take work back."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from occlum_verify.api._errors import Problem
from occlum_verify.api._main import main
from occlum_verify.api._queue.shared import RedisQueue
from occlum_verify.api._store.space import GRACE
from tests.service.harness import (
    alive,
    approved,
    problem,
    result,
    sha256,
    task_of,
    until,
    with_order,
)
from tests.service.parts import Parts


@pytest.fixture
def farm(tmp_path, redis_url):
    return Parts(tmp_path / "data", redis=redis_url, max_queue=40, max_storage=1 << 30)


def some(count, size=16):
    return [os.urandom(size) for _ in range(count)]


def take(parts, count):
    """The digests of the next files, done as one worker would do them."""
    done = []
    while len(done) < count:
        task = parts.queue.take()
        if parts.store.marker(task).exists():
            parts.work(parts.store.upload(task.sha256).read_bytes())
            done.append(task.sha256)
    return done


def digests(files):
    return list(map(sha256, files))


def refusal(action, *files, **options):
    with pytest.raises(Problem) as raised:
        action(*files, **options)
    return raised.value.status, raised.value.code


@pytest.mark.parametrize("requests", [1, 30])
def test_a_file_goes_before_all_that_another_token_has_waiting(farm, requests):
    flood, other = some(30), farm.new_token()
    for batch in [flood] if requests == 1 else ([data] for data in flood):
        farm.send(*batch)
    assert take(farm, 3) == digests(flood[:3])
    for data, next_of_flood in zip(some(5), flood[3:], strict=False):
        farm.send(data, token=other)
        assert take(farm, 2) == digests([data, next_of_flood])


def test_batches_take_turns_however_late_they_come(farm):
    early, late = some(20), some(5)
    farm.send(*early)
    take(farm, 10)
    farm.send(*late, token=farm.new_token())
    turns = [data for pair in zip(late, early[10:], strict=False) for data in pair]
    assert take(farm, 10) == digests(turns)


def test_a_stream_of_single_files_does_not_starve_a_batch(farm):
    batch, other, done = some(5), farm.new_token(), []
    farm.send(*batch)
    for data in some(15):
        if len(farm.jobs.backlog().queued(other.id)) == 0:
            farm.send(data, token=other)
        done += take(farm, 1)
    assert set(digests(batch)) <= set(done)


def test_a_file_at_the_back_of_anothers_flood_does_not_wait_there(farm):
    farm.send(*(flood := some(20)))
    take(farm, 1)
    farm.send(flood[-1], token=farm.new_token())
    assert take(farm, 1) == digests(flood[-1:])


def test_a_lost_queue_is_filled_again_in_turns(farm):
    farm.send(*(flood := some(20)))
    farm.send(small := b"small", token=farm.new_token())
    for _ in range(21):
        farm.queue.take()
    farm.upkeep.run(farm.advance)
    order = take(farm, 21)
    assert order.index(sha256(small)) <= 1 and set(order) == set(digests([*flood, small]))


def test_a_full_queue_still_takes_another_tokens_share(farm):
    farm.send(*some(40))
    assert refusal(farm.send, b"one more") == (429, None)
    other = farm.new_token()
    farm.send(*some(20), token=other)
    assert refusal(farm.send, b"one more", token=other) == (429, None)


def test_the_queue_quota_is_each_tokens_own(tmp_path):
    parts = Parts(tmp_path, queue_quota=2)
    assert refusal(parts.send, *some(3)) == (413, "queue-quota")
    first, second = (parts.send(data) for data in (b"first", b"second"))
    assert refusal(parts.send, b"third") == (429, "queue-quota")
    assert not parts.has(b"third")
    parts.send(*some(2), token=parts.new_token())
    parts.send(*some(3), token=parts.new_token(queue=3))
    parts.send(*some(9), token=parts.new_token(queue=0))

    parts.jobs.cancel([first])
    parts.send(b"third")
    parts.work(b"second")
    parts.send(b"fourth")
    assert parts.advance(second).finished
    assert parts.advance(parts.send(b"second")).finished, "a known verdict needs no room"


def test_files_that_wait_for_the_signer_count_against_the_quota(tmp_path):
    parts = Parts(tmp_path, queue_quota=1)
    job = parts.send(data := approved(), sign=True)
    parts.work(data)
    assert refusal(parts.send, data, sign=True) == (429, "queue-quota")
    assert parts.advance(job).entries[0].signature
    parts.send(data, sign=True)


def test_a_token_over_its_storage_quota_loses_only_its_own_idle_files(tmp_path):
    parts = Parts(tmp_path, storage_quota=3500)
    others, shared, own, unfinished, new = some(5, 1000)
    other = parts.new_token()
    for data, token in [(others, other), (shared, other), (shared, None), (own, None)]:
        parts.submit(data, token=token)
        parts.age(1)
    parts.send(unfinished)
    assert refusal(parts.send, new) == (507, "storage-quota")

    parts.age(GRACE)
    parts.send(new)
    assert not parts.jobs.holdings.owns(parts.token.id, sha256(shared)) and parts.has(shared)
    parts.send(*some(1, 1000))
    assert [parts.has(data) for data in (others, own, unfinished)] == [True, False, True]
    assert parts.jobs.holdings.used(parts.token.id) == 3000
    parts.age(GRACE)
    assert refusal(parts.send, *some(1, 1000)) == (507, "storage-quota")


def test_an_operator_sets_quotas_while_it_runs(service, capsys):
    token, client = service.new_token("verify")
    quota = ["token", "quota", token.id, "--data-dir", str(service.data)]
    assert main([*quota, "--storage-quota", "1K", "--queue-quota", "1"]) == 0
    assert "[queue quota: 1]  [storage quota: 1024]" in capsys.readouterr().out
    large = client.post("/v1/verify", content=os.urandom(1025))
    assert "1024 bytes" in problem(large, 413) and large.json()["code"] == "storage-quota"
    many = client.post("/v1/verify", files=[("file", data) for data in some(2)])
    assert "split the batch" in problem(many, 413) and many.json()["code"] == "queue-quota"
    assert result(client.post("/v1/verify", content=os.urandom(1024)))
    assert client.get("/v1/token").json()["quotas"] == {
        "queue": {"limit": 1, "used": 0},
        "storage": {"limit": 1024, "used": 1024},
    }
    assert main([*quota, "--storage-quota", "0"]) == 0
    assert result(client.post("/v1/verify", content=os.urandom(1025)))


def test_cancelling_keeps_verdicts_signs_nothing_and_spares_what_another_wants(farm):
    done, wanted, dropped = approved(), approved(), approved()
    job = farm.send(done, wanted, dropped, sign=True)
    others = farm.send(wanted, token=farm.new_token())
    farm.work(done)
    farm.jobs.cancel([job])
    assert farm.store.pending_tasks() == [task_of(wanted)]
    assert take(farm, 1) == digests([wanted]) and farm.advance(others).finished
    farm.upkeep.run(farm.advance)
    ended = farm.jobs.current(farm.advance(job))
    assert [(entry.verdict, entry.error) for entry in ended.entries] == [
        ("approved", "was not signed: its job was cancelled"),
        *[(None, "was cancelled")] * 2,
    ]
    assert farm.audit_log.read_text() == "" and not farm.store.pending_tasks()


def test_cancelling_and_revoking_free_a_busy_worker(start, redis_url, tmp_path):
    """With Redis the worker is another process, and only the store tells it."""
    if redis_url:
        api = start("--redis", redis_url, "--workers", "0")
        worker = start("worker", "--redis", redis_url)
    else:
        api = worker = start()
    api.ready()
    token, client = api.new_token("verify")
    never = tmp_path / "never"

    with ThreadPoolExecutor() as pool:
        endless = with_order(approved(), hold=never)
        waiting = pool.submit(client.post, "/v1/verify", content=endless)
        [parser] = until(lambda: worker.tries(endless), "a parser to begin")
        [job] = client.get("/v1/jobs").json()["jobs"]
        cancel = f"/v1/jobs/{job['id']}/cancel"
        problem(api.post(cancel), 404)
        answers = [client.post(cancel).json() for _ in range(2)]
        assert answers[0] == answers[1] and answers[0]["cancelled"]
        assert problem(waiting.result(), 409) and waiting.result().json()["code"] == "cancelled"
    until(lambda: not alive(parser), "the parser to be ended")

    flood = [with_order(approved(), hold=never) for _ in range(20)]
    job = client.post("/v1/jobs", files=[("file", data) for data in flood]).json()
    until(lambda: worker.tries(flood[0]), "a parser to begin")
    behind = api.submit(approved())
    assert main(["token", "revoke", token.id, "--data-dir", str(api.data)]) == 0
    assert api.finished(behind)["status"] == "done"
    until(lambda: not api.store.pending_names(), "the queue to empty")
    assert json.loads((api.data / "private/jobs" / token.id / job["id"]).read_text())["cancelled"]
    assert api.metric('occlum_files_total{outcome="cancelled"}') == 21
    assert not api.post(f"{behind}/cancel").json()["cancelled"], "a finished job stays as it is"


def test_more_than_100_threads_can_wait_on_redis(queue):
    """Each idle worker holds a connection."""
    shared, count = RedisQueue(queue.url), 120
    shared._huey.read_timeout, tasks = 0, list(map(task_of, some(count)))
    shared._huey.conn.connection_pool.connection_kwargs["socket_timeout"] = None
    failed = threading.Event()
    with ThreadPoolExecutor(count) as pool:
        taken = [pool.submit(shared.take) for _ in range(count)]
        for each in taken:
            each.add_done_callback(lambda _: failed.set())
        until(
            lambda: failed.is_set() or queue.client.info()["blocked_clients"] == count,
            "all of them to wait",
        )
        RedisQueue(queue.url).put(enumerate(tasks))
        assert {each.result() for each in taken} == set(tasks)
