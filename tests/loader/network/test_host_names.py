"""Grants by name. The loader runs in a network of its own, with its own hosts file and resolver."""

import os
import signal
import sys
import time
from errno import EACCES, ECONNREFUSED
from pathlib import Path
from socket import AF_INET, AF_INET6, SOCK_DGRAM

import pytest

ALLOWED = -ECONNREFUSED  # nothing listens in that network


class Host:
    def __init__(self, folder):
        self.hosts, self.log = folder / "hosts", folder / "asked"
        files = {"hosts": "", "host.conf": "multi on\n", "nsswitch.conf": "hosts: files dns\n"}
        files["resolv.conf"] = "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n"
        self.words = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/etc", "--tmpfs", "/run"]
        self.words += ["--unshare-user", "--uid", "0", "--unshare-net", "--die-with-parent"]
        self.words += ["--cap-add", "CAP_NET_BIND_SERVICE"]
        self.words += ["--ro-bind", "/etc/ld.so.cache", "/etc/ld.so.cache"]
        for name, text in files.items():
            (folder / name).write_text(text)
            self.words += ["--ro-bind", folder / name, f"/etc/{name}"]
        self.words += [Path(sys.executable).resolve(), "-S"]
        self.words += [Path(__file__).with_name("mock_dns.py"), self.log]

    def asked(self):
        return set(self.log.read_text().split())


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_only_granted_names_resolve_and_no_other_leaves_the_sandbox(shell, host):
    host.hosts.write_text("127.0.0.5 other.example\n")
    program = shell("--connect", "db.example:5432", "--explain", within=host.words)
    assert program.look_up("db.example") == program.look_up("DB.Example.") == ["127.0.0.9"]
    for name in ("other.example", "secret.db.example", "db.example.secret", "db", "db.examplf"):
        assert program.look_up(name) == ["unknown"]
    assert program.reach(("127.0.0.9", 5432)) == ALLOWED
    assert program.reach(("127.0.0.9", 5433)) == program.reach(("127.0.0.5", 5432)) == -EACCES
    assert program.socket(SOCK_DGRAM) == -EACCES
    assert "--connect other.example:PORT\n" in program.end()
    assert host.asked() == {"db.example"}


def test_a_name_has_both_families_and_never_the_unspecified_address(shell, host):
    host.hosts.write_text("127.0.0.5 both\n::1 both\n0.0.0.0 blocked\n")
    program = shell("--connect=both:1/udp", "--connect=blocked:2", within=host.words)
    assert program.connect(program.socket(SOCK_DGRAM), ("127.0.0.5", 1)) == 0  # with no look-up
    assert program.look_up("both", AF_INET) == ["127.0.0.5"]
    assert program.look_up("both", AF_INET6) == ["::1"]
    assert program.look_up("blocked") == program.look_up("absent") == ["unknown"]
    assert program.reach(("0.0.0.0", 2)) == -EACCES
    assert host.asked() == set()


def test_localhost_needs_no_grant_and_no_resolver(shell, host):
    assert sorted(shell(within=host.words).look_up("localhost")) == ["127.0.0.1", "::1"]
    host.hosts.write_text("127.0.0.5 localhost\n")
    program = shell("--connect=localhost:80", "--dir=/usr:/etc:ro", within=host.words)
    assert program.look_up("localhost", AF_INET) == ["127.0.0.1"]
    assert [program.reach((ip, 80)) for ip in ("127.0.0.1", "127.0.0.5")] == [ALLOWED, -EACCES]
    assert host.asked() == set()


def move(shell, host):
    host.hosts.write_text("127.0.0.5 db\n")
    program = shell("--connect", "db:5432", within=host.words)
    assert program.look_up("db") == ["127.0.0.5"]
    assert program.reach(("127.0.0.6", 5432)) == -EACCES
    with host.hosts.open("r+") as hosts:  # never empty meanwhile
        hosts.write("127.0.0.6")
    until(lambda: program.look_up("db") == ["127.0.0.6"])
    assert program.reach(("127.0.0.6", 5432)) == ALLOWED
    return program


def test_a_grant_follows_its_name(shell, host):
    move(shell, host)


@pytest.mark.slow
def test_an_address_that_the_name_has_left_is_denied_in_the_end(shell, host):
    program = move(shell, host)
    until(lambda: program.reach(("127.0.0.5", 5432)) == -EACCES)
    assert program.reach(("127.0.0.6", 5432)) == ALLOWED


def test_a_resolver_that_fails_is_a_temporary_failure(shell, host):
    program = shell("--connect", "failing.example:1", within=host.words)
    assert program.look_up("failing.example") == ["again"]


def test_a_signal_ends_a_program_that_waits_for_the_resolver(shell, host):
    """The resolver would give up only after minutes, and the program then print "again"."""
    with_pid = [*host.words, "/bin/sh", "-c", 'echo $$; exec "$@"', "sh"]
    process = shell("--connect", "silent.example:1", within=with_pid).process
    loader = int(process.stdout.readline())
    print("look_up 0 silent.example 0", file=process.stdin, flush=True)
    until(lambda: "silent.example" in host.asked())
    os.kill(loader, signal.SIGTERM)
    assert process.communicate(timeout=600)[0] == ""
    assert process.returncode == 128 + signal.SIGTERM


def test_a_grant_of_a_dns_server_lets_the_program_ask_it(shell, host):
    program = shell("--connect", "127.0.0.1:53/udp", within=host.words)
    assert program.look_up("any.example") == ["127.0.0.9"]
    assert program.reach(("127.0.0.9", 80)) == -EACCES
