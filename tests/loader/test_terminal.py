"""The loader on a terminal, alone and under a host's shell, and real shells with job control."""

import os
import select
import shlex
import signal
import subprocess
import termios
from pathlib import Path

import pytest

from tests.loader.real import unix
from tests.support import loader

PATIENCE = 120  # seconds, after which a test has failed


class Terminal:
    """Runs a command as the leader of a session on a new pseudo-terminal."""

    def __init__(self, words):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (24, 99))
        self.seen = b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        words = ["env", "--default-signal", "PS1=host> ", "ENV=", "setsid", "--ctty", *words]
        self.process = subprocess.Popen(words, **streams)

    def expect(self, text):
        while text.encode() not in self.seen:
            assert select.select([self.master], [], [], PATIENCE)[0], (text, self.seen)
            self.seen += os.read(self.master, 4096)
        self.seen = self.seen.split(text.encode(), 1)[1]

    def type(self, keys, *answers):
        os.write(self.master, keys.encode())
        for answer in answers:
            self.expect(answer)

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)

    def wait(self):
        return self.process.wait(PATIENCE)


@pytest.fixture
def terminal():
    opened = []
    yield lambda words: opened.append(Terminal(words)) or opened[-1]
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.master)
        os.close(each.slave)


@pytest.fixture
def profile():
    return "gs2"


@pytest.mark.parametrize("sanitized", [False, True])
def test_no_request_reaches_beyond_the_terminal(sandbox, terminal, sanitized):
    other = terminal(["sleep", "600"])  # which the program must not find in /dev/pts
    tty = terminal(sandbox.command("use_the_console", sanitized=sanitized))
    assert tty.wait() == 0, os.read(tty.master, 4096)
    assert other.process.poll() is None


def test_the_terminals_signals_arrive(sandbox, terminal):
    tty = terminal(sandbox.command("name_signals"))
    tty.expect("ready.")
    for key, number in ("\3", signal.SIGINT), ("\34", signal.SIGQUIT), ("\32", signal.SIGTSTP):
        tty.type(key, f"signal {number}.")
    termios.tcsetwinsize(tty.master, (30, 100))
    tty.expect(f"signal {signal.SIGWINCH}.")
    tty.process.send_signal(signal.SIGHUP)
    assert tty.wait() == 0


@pytest.mark.parametrize(("key", "status"), [("\4", 0), ("\3", 128 + signal.SIGINT)])
def test_the_modes_are_put_back(sandbox, terminal, key, status):
    tty = terminal(sandbox.command("read_without_echo"))
    tty.expect("quiet.")
    assert not tty.echoes
    tty.type("\32one\n", "heard one")  # with no shell to stop for, it goes on
    tty.type(key)
    assert (tty.wait(), tty.echoes) == (status, True)


def test_a_terminal_that_is_not_on_standard_input_is_not_given(sandbox, terminal):
    words = ["sh", "-c", 'exec "$@" </dev/null', "sh", *sandbox.command("find_no_terminal")]
    assert terminal(words).wait() == 0


def test_an_embedded_job_gets_neither_the_hosts_terminal_nor_anothers(sandbox, terminal):
    loader.loader()
    host, library = sandbox.folder / "host", loader.SOURCE / "libocclum-loader.a"
    sources = [f"-I{loader.SOURCE}/include", Path(__file__).with_name("two_jobs.c"), library]
    subprocess.run(["gcc", *sources, "-lsodium", "-pthread", "-o", host], check=True)
    tty = terminal([host, sandbox.store, sandbox.bin / "cases"])
    assert tty.wait() == 0, os.read(tty.master, 4096)


def test_the_end_of_a_daemon_is_explained(sandbox):
    result = sandbox.run("become_a_daemon", options=["--explain"])
    assert result.returncode == 0
    assert b"keep a daemon in the foreground" in result.stderr


def test_the_loader_stops_with_a_job_that_has_stopped(sandbox):
    with sandbox.start("stop_itself") as program:
        assert os.waitid(os.P_PID, program.pid, os.WSTOPPED).si_status == signal.SIGSTOP
        program.send_signal(signal.SIGCONT)
        assert program.wait(PATIENCE) == 0


def test_the_host_can_continue_a_first_process_that_stopped_alone(sandbox):
    with sandbox.start("stop_itself", "alone") as program:
        assert program.stdout.read(1) == b"!"
        for _ in range(PATIENCE * 20):  # the first signals may come before the stop
            program.send_signal(signal.SIGCONT)
            if select.select([program.stdout], [], [], 0.05)[0]:
                break
        assert program.wait(PATIENCE) == 0


def test_a_hosts_shell_stops_and_continues_the_loader(sandbox, terminal):
    command = shlex.join(map(str, sandbox.command("read_without_echo")))
    tty = terminal(["dash", "-i"])
    tty.type(f"{command} &\n")
    jobs = sandbox.folder / "jobs"
    stopped = f"jobs >{jobs}; grep -q 'Stopped (tty output)' {jobs}"
    tty.type(f"until {stopped}; do sleep .1; done; echo $?.\n", "0.\r")
    assert tty.echoes  # the background may not set the modes
    tty.type("fg\n", "quiet.")
    tty.type("\32", "Stopped", "host> ")
    assert tty.echoes
    tty.type("fg\n", "read_without_echo")
    tty.type("again\n", "heard again")
    assert not tty.echoes
    tty.type("\3", "host> ")
    tty.type("echo $?.\n", "130.")
    assert tty.echoes


@pytest.mark.parametrize("shell", ["dash", pytest.param("busybox", marks=pytest.mark.slow)])
def test_a_shell_controls_jobs(sandbox, terminal, shell):
    folder = unix.install(sandbox.folder / "shell", "gs2", shell)
    options = [f"--dir={folder}:/bin:ro", f"--dir={sandbox.bin}:/cases:ro", "--env=PS1=inside> "]
    tty = terminal(loader.command(folder / "sh", "-i", options=options, store=sandbox.store))
    tty.expect("inside> ")

    def bg_until(text):
        """In one line, since on Linux too a SIGCHLD at the prompt ends busybox 1.35's shell."""
        line = f"until jobs >/tmp/j; read l </tmp/j; case $l in *'{text}'*) true;; *) false; esac"
        tty.type(f"bg; {line}; do :; done; echo $?.\n", "0.\r", "inside> ")

    tty.type("/cases/cases read_without_echo\n", "quiet.")
    tty.type("\32", "Stopped", "inside> ")
    bg_until("Stopped (tty input)")
    tty.type("fg\n", "read_without_echo")
    tty.type("back\n", "heard back")
    tty.type("\3", "inside> ")
    tty.type("echo $?.\n", "130.", "inside> ")

    spin = "while :; do :; done"
    tty.type(f"(echo 6; {spin}) | (read x; echo $((x*7)); {spin})\n", "42")
    tty.type("\32", "Stopped", "inside> ")
    bg_until("Running")
    tty.type("kill %%; wait; jobs; echo $?.\n", "0.\r", "inside> ")
    tty.type("exit 7\n")
    assert (tty.wait(), tty.echoes) == (7, True)
