"""Unmodified Redis, with all of its heap in paging, and six times as much data as cache."""

import hashlib
import re
import subprocess

import pytest
import redis

from tests.loader.real import servers, unix
from tests.support import loader, sources

CACHE = 16 << 20
SIZE = 1024
KEYS = 6 * CACHE // SIZE


def value(number):
    return hashlib.shake_128(b"%d" % number).hexdigest(SIZE // 2).encode()


def benchmark(port, *words):
    command = ["redis-benchmark", "-h", "127.0.0.1", "-p", port, "-q", "-n", KEYS, "-P", 16, *words]
    report = subprocess.check_output(list(map(str, command)), text=True)
    assert re.search(r"[\d.]+ requests per second", report), report[-500:]


def check_every_value(client, keys):
    for start in range(0, KEYS, 512):
        found = client.mget(keys[start : start + 512])
        assert found == [value(number) for number in range(start, start + 512)]


@pytest.mark.slow
def test_every_value_survives_the_benchmark_and_a_snapshot(tmp_path):
    words, start = unix.last_link("redis", "gs2")
    options = ["--store=paging", f"--store-cache={CACHE}"]
    sources.run([*unix.compiler("gs2"), *options, *words, "-o", tmp_path / "redis"], start)
    signed = loader.approve(tmp_path / "redis")

    def command(folder, port):
        grants = ["--dir", folder, "--env", f"TMPDIR={folder}", "--listen", f"127.0.0.1:{port}"]
        return loader.command(signed, options=[*grants, "--memory", "96M"])

    keys = [b"key:%012d" % number for number in range(KEYS)]  # as redis-benchmark names them
    with servers.redis(command, tmp_path, "--save", "", "--rdbcompression", "no") as server:
        client = redis.Redis("127.0.0.1", server.port, socket_timeout=servers.PATIENCE)
        for start in range(0, KEYS, 512):
            client.mset({keys[number]: value(number) for number in range(start, start + 512)})
        assert client.info()["used_memory"] > 6 * CACHE
        benchmark(server.port, "-r", KEYS, "-t", "get")
        benchmark(server.port, "-r", KEYS // 8, "set", "other:__rand_int__", "v" * SIZE)
        client.bgsave()  # its child pages beside the parent
        check_every_value(client, keys)
        server.wait_for("Background saving terminated with success")
        assert set(client.mget(client.keys("other:*"))) == {b"v" * SIZE}
    with servers.redis(command, tmp_path, "--save", "") as server:
        check_every_value(redis.Redis("127.0.0.1", server.port), keys)
