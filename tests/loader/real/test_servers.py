"""Servers that fork, from unmodified source, under their usual load generators."""

import contextlib
import http.client
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from tests.loader.real import recipes, servers
from tests.support import loader

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def load(*words):
    """A load that lasts until the block ends it."""
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wrk(url, *options):
    return load("wrk", "-t1", "-c8", "-d1h", "--timeout=5m", *options, url)


def requests_made(process):
    process.send_signal(signal.SIGINT)
    return servers.requests_made(process.communicate(timeout=servers.PATIENCE)[0])


def get(server, path):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=servers.PATIENCE)
    with contextlib.closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.headers, response.read()


def ask(server, *words):
    command = ["redis-cli", "-h", "127.0.0.1", "-p", str(server.port), *words]
    return subprocess.check_output(command, text=True, timeout=servers.PATIENCE).strip()


def test_redis_saves_and_rewrites_its_log_under_load(tmp_path):
    settings = ["--enable-debug-command", "yes", "--save", "", "--auto-aof-rewrite-percentage", "0"]
    (inside := tmp_path / "inside").mkdir()
    command = servers.launcher("redis")
    with servers.redis(command, inside, *settings, "--appendonly", "yes") as server:
        assert ask(server, "debug", "populate", "50000") == "OK"
        address = ["-h", "127.0.0.1", "-p", server.port]
        with load(
            "redis-benchmark", *address, "-l", "--csv", "-r", "20000", "-t", "set,incr"
        ) as writes:
            servers.until(lambda: int(ask(server, "dbsize")) > 50000)
            for done in (1, 2, 3):
                assert ask(server, "bgsave") == "Background saving started"
                server.wait_for("Background saving terminated with success", done)
                assert "started" in ask(server, "bgrewriteaof")
                server.wait_for("Background AOF rewrite finished successfully", done)
            assert writes.poll() is None
        shutil.copy(inside / "dump.rdb", tmp_path / "under-load.rdb")
        servers.until(lambda: "connected_clients:1\n" in ask(server, "info", "clients"))
        assert "total_error_replies:0\n" in ask(server, "info", "stats")
        digest = ask(server, "debug", "digest")
        ask(server, "bgsave")
        server.wait_for("Background saving terminated with success", 4)
        assert server.stop() == 0

    def debian_redis(folder, *more):
        return servers.redis(lambda *_: ["redis-server"], folder, *settings, *more)

    for appendonly in ("no", "yes"):
        with debian_redis(inside, "--appendonly", appendonly) as native:
            assert ask(native, "debug", "digest") == digest
    with debian_redis(tmp_path, "--dbfilename", "under-load.rdb") as native:
        assert int(ask(native, "dbsize")) > 50000
        assert ask(native, "get", "key:49999") == "value:49999"


def test_nginx_reloads_two_workers_under_load(tmp_path):
    (tmp_path / "page").write_bytes(page := os.urandom(10_000))
    with servers.nginx(servers.launcher("nginx"), tmp_path, workers=2) as server:
        # On Linux too, a worker that retires closes connections that are between two requests.
        with wrk(f"{server.url}/page", "-H", "Connection: close") as requests:
            for reloads in range(1, 11):
                served = tmp_path / f"served-{reloads}"
                more = f"add_header X-Round {reloads}; access_log {served};"
                servers.configure_nginx(tmp_path, server.port, 2, more)
                server.process.send_signal(signal.SIGHUP)
                server.wait_for("exited with code 0", 2 * reloads)
                workers = re.findall(r"start worker process (\d+)", server.log())
                assert len(set(workers)) == 2 * reloads + 2
                headers, body = get(server, "/page")
                assert (headers["X-Round"], body) == (str(reloads), page)
                assert headers["X-Worker"] in workers[-2:]
                servers.until(lambda log=served: log.read_text().count("\n") > 500)
            assert requests_made(requests) > 0
        assert server.stop() == 0
    assert re.findall(r".*\[(?:emerg|alert|crit|error)\].*", server.log()) == []


def test_lighttpd_serves_with_two_workers(tmp_path):
    signed = loader.approve(recipes.lighttpd("gs2"))
    (tmp_path / "index.html").write_text("<p>sandboxed</p>")

    def command(port, arguments):
        grants = ["--dir", f"{tmp_path}:ro", "--listen", f"127.0.0.1:{port}", "--trace"]
        return loader.command(signed, *arguments, options=grants)

    def log():
        return (tmp_path / "log").read_text()

    def accepting():
        return set(re.findall(r"(?m)^.*\[(\d+)\S*\] accept4?\(.* = \d+$", log()))

    with recipes.serving(tmp_path, command, workers=2) as (url, process):
        with wrk(f"{url}/", "-H", "Connection: close") as requests:
            servers.until(lambda: len(accepting()) == 2, lambda: log()[-2000:])
            assert requests_made(requests) > 0
        process.terminate()
        assert process.wait(servers.PATIENCE) == 0


def test_memcached_drops_its_user_and_serves_from_four_threads(tmp_path):
    command = servers.launcher("memcached")
    with servers.reserved_port() as port, contextlib.ExitStack() as stack:
        words = [*command(tmp_path, port), "-l", "127.0.0.1", "-p", port, "-u", "nobody"]
        server = stack.enter_context(servers.running([*words, "-t4", "-c256"], port, tmp_path))

        def connect():
            assert server.process.poll() is None, server.log()
            with contextlib.suppress(ConnectionRefusedError):
                client = socket.create_connection(("127.0.0.1", port), servers.PATIENCE)
                return stack.enter_context(stack.enter_context(client).makefile("rwb"))

        def say(client, text):
            client.write(text + b"\r\n")
            client.flush()
            return client.readline()

        clients = [servers.until(connect) for _ in range(8)]
        values = [os.urandom(size * 97) for size in range(1, 400)]
        for n, value in enumerate(values):
            assert (
                say(clients[n % 8], b"set %d 0 0 %d\r\n%s" % (n, len(value), value))[:6]
                == b"STORED"
            )
        for n, value in enumerate(values):
            client = clients[(n + 1) % 8]
            assert say(client, b"get %d" % n) == b"VALUE %d 0 %d\r\n" % (n, len(value))
            assert client.read(len(value) + 7) == value + b"\r\nEND\r\n"
        assert server.stop() == 0
