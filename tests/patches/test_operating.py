"""Patches from outside: occlum-load --patches, and occlum-patch."""

import http.client
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from occlum_verify.cli.patch._main import main
from tests.patches.conftest import Build, flags_of
from tests.support import loader

SAMPLE = loader.ROOT / "samples/patch"


@pytest.fixture
def tool(capfd):
    def run(*arguments):
        status = main([*map(str, arguments)])
        return status, "".join(capfd.readouterr()).strip()

    return run


@contextmanager
def running(words):
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process, line=""):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def eventually(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never came about")


def told(process):
    return process.stderr.readline().split(": ", 2)[2].strip()


def test_files_that_come_and_go_are_applied_in_the_order_of_their_names(built, tmp_path):
    one, two, three = (built().patch(f"digit{each}").read_bytes() for each in "123")
    (tmp_path / "b").write_bytes(two)
    (tmp_path / ".hidden").write_bytes(one)
    (tmp_path / "folder").mkdir()

    def put(name, data):
        (tmp_path / ".new").write_bytes(data)
        (tmp_path / ".new").rename(tmp_path / name)

    with running(built().command("obey", options=["--patches", tmp_path])) as process:
        assert (ask(process), told(process)) == ("92 92", "applied b")
        put("a", one[:-200])
        assert told(process).startswith("refused a: ") and ask(process) == "92 92"
        with open(tmp_path / "a", "ab", buffering=0) as half_written:
            half_written.write(one[-200:])
        assert (told(process), ask(process)) == ("applied a", "912 912")
        put("a", b"spoilt")
        assert told(process).endswith("earlier version stays applied") and ask(process) == "912 912"
        put("a", three)
        assert (told(process), ask(process)) == ("applied a", "932 932")
        put("c\n", two)
        assert told(process) == "refused c?: the same patch is applied already"
        (tmp_path / "b").unlink()
        assert (told(process), told(process)) == ("reverted b", "applied c?")
        (tmp_path / "a").unlink()
        assert (told(process), ask(process)) == ("reverted a", "92 92")
        print("end the thread", file=process.stdin, flush=True)
        assert process.wait(600) == 0


def test_the_command_says_what_became_of_a_patch(built, tmp_path, tool):
    build, one = built(), built().patch("digit1")
    status, text = tool("apply", tmp_path, one)
    assert status == 2 and "no process watches" in text and not os.listdir(tmp_path)
    with running(build.command("obey", options=["--patches", tmp_path])) as process:
        assert ask(process, "reuse descriptors") == "9 9"
        eventually(lambda: tool("list", tmp_path) == (0, "watched by 1 process"))
        assert tool("apply", tmp_path, one) == (0, "applied digit1 in 1 process")
        assert ask(process) == "91 91"

        status, text = tool("apply", tmp_path, build.folder / "digit1")
        assert status == 1 and "refused digit1: " in text and "not signed" in text
        assert (tmp_path / "digit1").read_bytes() == one.read_bytes() and ask(process) == "91 91"
        assert tool("list", tmp_path)[1].endswith("\ndigit1: applied in 1 process")

        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        status, text = tool("apply", tmp_path, build.patch("digit2"), "--timeout", "0.1")
        assert status == 2 and "no answer within 0.1 s from program.signed (" in text
        process.send_signal(signal.SIGCONT)

        assert tool("revert", tmp_path, "digit2")[0] == 1
        assert tool("revert", tmp_path, "digit1") == (0, "reverted digit1 in 1 process")
        assert ask(process) == "9 9" and os.listdir(tmp_path) == [".status"]
    assert tool("list", tmp_path) == (0, "watched by 0 processes")


def test_the_file_of_reports_is_never_a_link(built, tmp_path):
    (folder := tmp_path / "patches").mkdir()
    (tmp_path / "mine").write_text("mine")
    (folder / ".status").symlink_to(tmp_path / "mine")
    (folder / "fix").write_bytes(built().patch("digit1").read_bytes())
    done = loader.run(built().signed, "obey", options=["--patches", folder], input=b"\n")
    assert done.stdout == b"91 91\n" and b"occlum-patch will get no answer" in done.stderr
    assert (tmp_path / "mine").read_text() == "mine"
    done = loader.run(built().signed, "obey", options=["--patches", tmp_path / "absent"])
    assert done.returncode == 125 and b"No such file" in done.stderr


class Client(threading.Thread):
    """Asks the price of ten, on a new connection every few times. `seen` has each change."""

    def __init__(self, port):
        super().__init__()
        self.port, self.seen, self.count, self.error, self.is_over = port, [], 0, None, False

    def run(self):
        try:
            while not self.is_over:
                connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
                for _ in range(20):
                    connection.request("GET", "/10")
                    answer = connection.getresponse()
                    price = int(answer.read())
                    self.seen += [price] * (self.seen[-1:] != [price])
                    self.count += 1
                connection.close()
        except Exception as error:
            self.error = error


def price_of(port, count):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    connection.request("GET", f"/{count}")
    return int(connection.getresponse().read())


@contextmanager
def shop(tmp_path, way, workers):
    build = Build(tmp_path, *flags_of(way), source=SAMPLE / "shop.c")
    (folder := tmp_path / "patches").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--patches", folder, "--listen", f"127.0.0.1:{port}"]
    options += ["--shuffle", "10ms"] * (way == "--shuffle")
    with running(build.command(port, workers, options=options)) as process:
        assert process.stdout.readline() == "listening\n"
        yield folder, build.patch("fix", SAMPLE / "fix.c"), port


@pytest.mark.parametrize(
    ("way", "workers"),
    [
        ("--policy=2", 2),
        pytest.param("--policy=1", 0, marks=pytest.mark.slow),
        pytest.param("--shuffle", 2, marks=pytest.mark.slow),
    ],
)
def test_a_servers_bug_is_fixed_and_put_back_with_no_failed_request(tmp_path, tool, way, workers):
    with shop(tmp_path, way, workers) as (folder, fix, port):
        eventually(lambda: f"by {workers + 1} proc" in tool("list", folder)[1])
        clients = [Client(port) for _ in range(3)]

        def all_are_told(price):
            counts = [each.count for each in clients]
            pairs = list(zip(clients, counts, strict=True))
            eventually(lambda: all(each.error or each.count > count + 40 for each, count in pairs))
            assert [(each.error, each.seen[-1]) for each in clients] == [(None, price)] * 3

        try:
            for each in clients:
                each.start()
            all_are_told(2500)
            assert tool("apply", folder, fix)[1].startswith(f"applied fix in {workers + 1} proc")
            all_are_told(2250)
            assert (price_of(port, 9), price_of(port, 20)) == (2250, 4500)
            assert tool("revert", folder, fix)[0] == 0
            all_are_told(2500)
        finally:
            for each in clients:
                each.is_over = True
                each.join()
        assert {price for each in clients for price in each.seen} == {2500, 2250}


@pytest.mark.slow
def test_wrk_sees_no_error_while_a_patch_comes_and_goes(tmp_path, tool):
    with shop(tmp_path, "--policy=2", 2) as (folder, fix, port):
        url, changes = f"http://127.0.0.1:{port}/10", 0
        with running(["wrk", "-t1", "-c16", "-d10s", "--timeout", "60s", url]) as wrk:
            while wrk.poll() is None:
                for action, price in (("apply", 2250), ("revert", 2500)):
                    assert tool(action, folder, fix)[0] == 0 and price_of(port, 10) == price
                    changes += 1
            report = wrk.stdout.read()
    print(report, changes, "changes")
    assert " requests in " in report and "errors" not in report and "Non-2xx" not in report


def test_a_new_worker_starts_with_the_patches_and_follows_later_changes(built, tmp_path, tool):
    build = built()
    with running(build.command("obey", options=["--patches", tmp_path])) as process:
        assert ask(process) == "9 9" and tool("apply", tmp_path, build.patch("digit1"))[0] == 0
        for before, change, after in (
            ("91 91", ("apply", tmp_path, build.patch("digit2")), "912 912"),
            ("912 912", ("revert", tmp_path, "digit1"), "92 92"),
        ):
            assert ask(process, "hand over to a worker") == before
            eventually(lambda: "by 2 processes" in tool("list", tmp_path)[1])
            assert tool(*change)[1].endswith("in 2 processes") and ask(process) == after
            assert ask(process, "end the worker") == after
            assert tool("list", tmp_path)[1].startswith("watched by 1 process\n")
