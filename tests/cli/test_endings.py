"""How the commands end when their output cannot be written, or a signal stops them."""

import json
import os
import resource
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from occlum_verify.cli import _workers
from occlum_verify.cli.key import _main as _key
from occlum_verify.common.errors import Failed
from tests.cli import tools

STOPS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP]
PATIENCE = 300


def run(line, *, unbuffered="1", limit=None, **streams):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    environment = tools.environment(PYTHONUNBUFFERED=unbuffered, PYTHONDONTWRITEBYTECODE="1")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **streams}
    start = None if limit is None else set_limit
    done = subprocess.run(["sh", "-c", line], env=environment, preexec_fn=start, **options)
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    return done


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("occlum-verify good.elf", 2),
        ("occlum-verify bad.elf --format json", 2),
        ("occlum-verify --help", 2),
        ("occlum-inspect good.elf", 2),
        ("occlum-key show good.elf", 2),
        ("occlum-run --print-cmake-toolchain", 125),
        ("occlum-serve --version", 2),
        ("occlum-cc --help", 1),
    ],
)
def test_output_that_a_size_limit_cuts_short(here, line, status):
    done = run(f"{line} > out", limit=10)
    assert done.returncode == status and "File too large" in done.stderr
    assert Path("out").stat().st_size == 10


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("good.elf >/dev/full", "cannot write to standard output: No space left"),
        ("good.elf >&-", "cannot write to standard output: Bad file descriptor"),
        ("good.elf >/dev/full 2>&1", ""),
        ("bad.elf >&- 2>&-", ""),
        ("missing.elf 2>/dev/full", ""),
        ("--no-such-option 2>/dev/full", ""),
        ("--version >/dev/full", "No space left"),
        ("- <&-", "cannot read the file: Bad file descriptor"),
        ("good.elf --report /dev/full", "error: cannot write /dev/full: No space left"),
    ],
)
def test_a_stream_that_fails_is_status_2(here, arguments, message, unbuffered):
    done = run(f"occlum-verify {arguments}", unbuffered=unbuffered)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(("name", "status"), [("good.elf", 0), ("bad.elf", 1)])
def test_streams_that_it_does_not_need_may_be_closed(here, name, status):
    assert run(f"occlum-verify {name} <&- 2>&-", limit=0).returncode == status


def test_a_closed_pipe_is_status_2_with_no_message_and_the_report_is_written(here):
    reader, writer = os.pipe()
    os.close(reader)
    done = run("occlum-verify bad.elf --report r.json", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (2, "")
    assert json.loads(Path("r.json").read_text())["summary"]["rejected"] == 1


def test_a_report_that_cannot_be_written_leaves_no_older_one(here):
    assert run("occlum-verify good.elf --report r.json").returncode == 0
    done = run("occlum-verify bad.elf --report r.json", limit=10)
    assert done.returncode == 2 and "rejected" in done.stdout
    assert done.stderr == "occlum-verify: error: cannot write r.json: File too large\n"
    assert sorted(os.listdir()) == ["bad.elf", "good.elf"]


def test_a_new_report_keeps_the_link_and_the_permissions_of_the_old(cli):
    Path("private.json").touch(0o600)
    Path("r.json").symlink_to("private.json")
    assert cli("good.elf", "--report", "r.json").status == 0
    assert Path("r.json").is_symlink() and Path("private.json").stat().st_mode & 0o777 == 0o600


# occlum-verify, but a function says its process's ID and then never returns to the interpreter.
STUCK = """
import ctypes, os, sys, time
from occlum_verify import verifier
from occlum_verify.cli import _files
from occlum_verify.cli.verify._main import main

def stuck(*_, **__):
    os.write(2, b"%d\\n" % os.getpid())
    while os.getpid() == parent:
        time.sleep(0.1)
    lock = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(lock)

parent = os.getpid()
{} = stuck
sys.exit(main())
"""


@contextmanager
def started(command, processes=1, **options):
    """The command, once so many processes have said their IDs. All must have ended afterwards."""
    Path("scratch").mkdir()
    options = {"env": tools.environment(TMPDIR=os.path.abspath("scratch")), **options}
    with subprocess.Popen(command, stderr=subprocess.PIPE, process_group=0, **options) as process:
        handles = [os.pidfd_open(int(process.stderr.readline())) for _ in range(processes)]
        try:
            yield process
            process.wait(PATIENCE)
            assert all(select.select([each], [], [], PATIENCE)[0] for each in handles)
            assert process.stderr.read() == b""
        finally:
            for handle in handles:
                if not select.select([handle], [], [], 0)[0]:
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                os.close(handle)


def stuck_in(function, arguments):
    return [sys.executable, "-c", STUCK.format(function), *arguments.split()]


def status_after(number):
    return 130 if number == signal.SIGINT else -number


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [*STOPS, signal.SIGKILL])
def test_no_worker_and_no_older_report_outlives_a_signal(here, number, send):
    Path("r.json").write_text("an earlier approval")
    command = stuck_in("verifier.verify", "good.elf bad.elf -j2 --report r.json")
    with started(command, processes=2) as process:
        send(process.pid, number)
    assert process.returncode == status_after(number) and not Path("r.json").exists()


@pytest.mark.parametrize("number", STOPS)
@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("os.fsync", ""),
        ("os.replace", "--sign release.key -o out"),
        ("_files.find_inputs", ""),
    ],
)
def test_no_temporary_file_outlives_a_signal(here, number, function, options):
    assert _key.main(["new", "release"]) == 0
    before = {*os.listdir(), "scratch"}
    Path("r.json").write_text("an earlier approval")
    with started(stuck_in(function, f"good.elf --report r.json {options}")) as process:
        process.send_signal(number)
        process.send_signal(number)
    assert process.returncode == status_after(number) and set(os.listdir()) == before


def test_a_signing_command_is_stopped_too(here):
    assert _key.main(["new", "release"]) == 0
    signer = "cmd:sh -c 'echo $$ > /proc/$PPID/fd/2; exec sleep 1000'"
    command = ["occlum-verify", "good.elf", "--sign", signer, "--public-key", "release.pub"]
    with started(command) as process:
        process.terminate()
    assert process.returncode == -signal.SIGTERM and os.listdir("scratch") == []


def test_a_stopped_compiler_leaves_no_tool_and_no_scratch_folder(here):
    # occlum-cc holds gcc's own messages back until gcc has ended.
    Path("gcc").write_text("#!/bin/sh\necho $$ >/proc/$PPID/fd/2; exec sleep 1000\n")
    Path("gcc").chmod(0o755)
    Path("x.c").write_text("int x;")
    environment = tools.environment(TMPDIR=os.path.abspath("scratch"))
    environment["PATH"] = f"{here}:{environment['PATH']}"
    with started(["occlum-cc", "-c", "x.c"], env=environment) as process:
        process.terminate()
    assert process.returncode == -signal.SIGTERM and os.listdir("scratch") == []


# A command that gets SIGTERM when its child runs, but the call that started it has not returned.
INTERRUPTED = """
import os, signal, subprocess, sys
from occlum_verify.{module} import main

def interrupted(*arguments, start={start}, **options):
    child = start(*arguments, **options)
    os.write(2, b"%d\\n" % getattr(child, "pid", child))
    sys.stdin.read()
    signal.raise_signal(signal.SIGTERM)
    return child

{start} = interrupted
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("module", "start", "arguments"),
    [
        ("cli.verify._main", "subprocess.Popen", "good.elf --sign cmd:gcc --public-key k.pub"),
        ("toolchain._driver", "os.posix_spawn", "-c x.c"),
    ],
)
def test_a_child_that_is_just_starting_is_stopped_too(here, module, start, arguments):
    assert _key.main(["new", "k"]) == 0
    Path("gcc").write_text("#!/bin/sh\nexec sleep 1000\n")
    Path("gcc").chmod(0o755)
    Path("x.c").write_text("int x;")
    environment = tools.environment(TMPDIR=os.path.abspath("scratch"))
    environment["PATH"] = f"{here}:{environment['PATH']}"
    program = INTERRUPTED.format(module=module, start=start)
    command = [sys.executable, "-c", program, *arguments.split()]
    with started(command, env=environment, stdin=subprocess.PIPE) as process:
        process.stdin.close()
    assert process.returncode == -signal.SIGTERM and os.listdir("scratch") == []


def test_under_nohup_a_hangup_is_ignored(here):
    os.mkfifo("late.elf")
    command = ["nohup", "occlum-verify", "late.elf"]
    options = {"stdout": subprocess.PIPE, "env": tools.environment(), "process_group": 0}
    with subprocess.Popen(command, **options) as process, open("late.elf", "wb") as pipe:
        os.killpg(process.pid, signal.SIGHUP)
        pipe.write(Path("good.elf").read_bytes())
        pipe.close()
        assert process.wait(PATIENCE) == 0


def test_the_program_does_not_outlive_a_killed_occlum_run(here):
    Path("loader").write_text("#!/bin/sh\necho $$ >&2; exec sleep 1000\n")
    Path("loader").chmod(0o755)
    environment = tools.environment(OCCLUM_LOAD="./loader", TMPDIR=str(here))
    with started(["occlum-run", "good.elf"], env=environment) as process:
        process.kill()


def test_a_worker_that_is_killed_in_the_middle_of_its_answer_costs_only_that_job():
    def job(number):
        if number == 0:  # half of a long answer, as the kernel leaves it when memory runs out
            stream = sys._getframe(1).f_locals["stream"]
            stream.write((2 << 20).to_bytes(8) + bytes(1 << 20))
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    answers = dict(_workers.run_jobs(job, 3, 2))
    assert isinstance(answers[0], Failed) and "signal 9" in str(answers.pop(0))
    assert answers == {1: 1, 2: 2}
