"""occlum-load as its user meets it: options, grants, messages and exit statuses."""

import errno
import os
import re
import socket
import subprocess

import pytest

from occlum_verify.common.version import VERSION
from tests.support import loader, toolchain

gs_only = pytest.mark.parametrize("profile", ["gs"])


def load(*words, **how):
    return subprocess.run([loader.loader(), *words], capture_output=True, text=True, **how)


def test_version_and_help():
    assert load("--version").stdout == f"occlum-load {VERSION}\n"
    source = (loader.SOURCE / "command/options.c").read_text()
    options = re.findall(r'\{"([a-z-]+)", (?:\w+_argument|[A-Z]+),', source)
    text, manual = load("--help").stdout, (loader.ROOT / "docs/loader.md").read_text()
    assert len(options) > 10
    assert [name for name in options if f"--{name}" not in text or f"--{name}" not in manual] == []


@gs_only
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--nonsense"], "unknown option --nonsense"),
        (["--trust", "again"], "give --trust once"),
        (["--env", "=x"], "NAME=VALUE"),
        (["--memory", "1X"], "a size must be"),
        (["--memory", "-1"], "a size must be"),
        (["--stack", "99999999999999999999G"], "a size must be"),
        (["--max-threads", "0"], "a positive number"),
        (["--memory", "3G", "--stack", "2G"], "do not fit in 4 GiB"),
        (["--memory", "64K"], "larger than the memory limit"),
        (["--dir", "/no/such\x1b[2J"], "/no/such?[2J: No such file"),
        (["--dir", "/tmp:relative"], "must start with /"),
        (["--dir", "/tmp:/work/"], "granted twice"),
        (["--dir", "/proc"], "exposes the host"),
        (["--listen", "local host:80"], "not a name, address or range"),
        (["--connect", "127.0.0.1:65536"], "a port is a number up to 65535"),
    ],
)
def test_the_loaders_own_failures_exit_125(sandbox, options, message):
    result = sandbox.run("print", "ran", options=options)
    assert (result.returncode, result.stdout) == (125, b"")
    assert message in result.stderr.decode()


def test_missing_and_malformed_files(tmp_path):
    (tmp_path / "store").write_text("occlum-trust 1\nkye 00\n")
    (tmp_path / "text").write_text("no program")
    for words, status, message in [
        ([], 125, "name a signed program"),
        (["text"], 125, "--trust FILE is required"),
        (["--trust"], 125, "a value is missing after --trust"),
        (["--trust", "absent", "text"], 125, "absent: No such file"),
        (["--trust", "store", "text"], 125, "store:2: "),
        (["--trust", loader.trust(), "absent"], 125, "absent: No such file"),
        (["--trust", loader.trust(), "."], 125, "Is a directory"),
        (["--trust", loader.trust(), "text"], 126, "ELF"),
    ]:
        result = load(*words, cwd=tmp_path)
        assert result.returncode == status
        assert message in result.stderr


def test_arguments_input_and_exit_status_pass_through(sandbox):
    assert sandbox.run("print", "--trace").stdout == b"--trace"
    assert sandbox.run("upper", input=b"abc").stdout == b"ABC"
    assert sandbox.run("exit_with", "77").returncode == 77


@gs_only
def test_the_environment_is_only_what_was_granted(sandbox):
    assert "PATH" in os.environ
    assert sandbox.run("print_variable", "PATH").stdout == b"unset\n"
    options = ["--env", "A=1", "--env", "AB=2", "--env", "A=x=y"]
    assert sandbox.run("print_variable", "A", options=options).stdout == b"x=y\n"


@gs_only
def test_a_log_that_the_host_appends_to_cannot_be_erased(sandbox):
    (log := sandbox.folder / "log").write_text("old")
    with open(log, "a") as output:
        assert subprocess.run(sandbox.command("erase_output"), stdout=output).returncode == 0
    assert log.read_text() == "oldnew"


def test_a_fault_is_placed_in_the_program(sandbox):
    result = sandbox.run("null_store")
    assert result.returncode == 139
    address = re.search(r"SIGSEGV at program address (0x\w+)", result.stderr.decode())[1]
    place = subprocess.check_output(["addr2line", "-fe", sandbox.bin / "cases", address], text=True)
    assert place.startswith("role_null_store")
    assert b"a stack overflow" in sandbox.run("overflow_stack").stderr or sandbox.profile == "mpx"


@gs_only
def test_trace_shows_calls_that_are_not_served(sandbox):
    trace = sandbox.run("there_is_no_ptrace", options=["--trace"]).stderr.decode()
    assert re.search(r"^\[2\] ptrace\(.*\) = -ENOSYS$", trace, re.MULTILINE)
    assert "[2] exit_group(0) = 0" in trace


@gs_only
@pytest.mark.parametrize(
    ("cwd", "grant", "path"),
    [("ro", ".", "text"), (".", "ro", "ro/text"), ("work", "../ro", "../ro/text"),
     ("ro", ".:/", "text"), ("ro", "..:/a/b:ro", "text"), ("work", "../ro:/", "text")],
)  # fmt: skip
def test_relative_paths_mean_what_they_do_on_the_host(sandbox, cwd, grant, path):
    words = ["--trust", sandbox.store, "--dir", grant, sandbox.bin / "cases", "cat", path]
    result = load(*words, cwd=sandbox.folder / cwd)
    assert result.stdout == "fixed"


def test_proc_stays_hidden_even_inside_a_grant(sandbox):
    options = ["--dir", "/:/host:ro"]
    assert sandbox.run("cat", f"/host{sandbox.folder}/secret", options=options).stdout == b"secret"
    for path in ("/host/proc/self/maps", "/host/proc", "/host/dev/full"):
        assert sandbox.run("cat", path, options=options).returncode == errno.EACCES


def test_tcp_connects_only_where_granted(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        granted, other = a.getsockname()[1], b.getsockname()[1]
        options = ["--connect", f"127.0.0.1:{granted}"]
        result = sandbox.run("tcp_client", f"{granted},{other}", options=options)
        assert result.returncode == 0, result.stderr
        with a.accept()[0] as connection:
            assert connection.recv(9) == b"hello"
        b.setblocking(False)
        with pytest.raises(BlockingIOError):
            b.accept()


def test_tcp_listens_where_granted(sandbox):
    with sandbox.start("tcp_server", options=["--listen", "127.0.0.1:0"]) as server:
        with socket.create_connection(("127.0.0.1", int(server.stdout.readline()))) as client:
            assert client.recv(9) == b"served"
        assert server.wait(600) == 0


@gs_only
def test_a_unix_socket_of_the_host_is_not_reached(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.folder / "work")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("host.socket")
        listener.listen()
        assert sandbox.run("cannot_connect", "/work/host.socket").returncode == 0


def test_the_sample_shell_runs_pipelines(sandbox):
    script = """
    cd /work; export WORD='a  b'   # a comment
    echo "$WORD" c\\ d | cases upper | cases upper > out; cases upper < out
    cases exit_with 3 || echo failed $? && echo and
    cases trap 2>&1 | cases exit_with 0 && cases aborts; echo $?
    missing; exit
    """
    result = sandbox.run("-c", script, program="sh")
    assert (result.returncode, result.stdout) == (127, b"A  B C D\nfailed 3\nand\n134\n")
    assert sandbox.run(program="sh", input=b"echo 'open\n").returncode == 2


@gs_only
def test_the_sample_host_builds_against_an_installed_library(sandbox, tmp_path):
    loader.make("install", f"PREFIX={tmp_path}/usr")
    environment = os.environ | {"PKG_CONFIG_PATH": f"{tmp_path}/usr/lib/pkgconfig"}
    query = ["pkg-config", "--cflags", "--libs", "occlum-loader"]
    flags = subprocess.check_output(query, env=environment, text=True).split()
    build = ["gcc", "-Wall", "-Wextra", "-Werror", loader.ROOT / "samples/host.c", *flags]
    subprocess.run([*build, "-o", tmp_path / "host"], check=True)

    texts = {"first": 'puts("sent"); return *(volatile int *)0;', "second": "putchar(getchar());"}
    first, second = (
        loader.approve(
            toolchain.compile_c(f"#include <stdio.h>\nint main() {{{text}}}", tmp_path, name=name)
        )
        for name, text in texts.items()
    )
    result = subprocess.run(
        [tmp_path / "host", loader.trust(), first, second], capture_output=True, text=True
    )
    assert result.stdout == "s"
    assert result.stderr == f"{first}: signal 11\n{second}: exit status 0\n"

    symbols = subprocess.check_output(
        ["nm", "-g", "--defined-only", tmp_path / "usr/lib/libocclum-loader.a"], text=True
    )
    assert all(name.startswith("occlum_") for name in re.findall(r" [A-Z] (\w+)", symbols))
