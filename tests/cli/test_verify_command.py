"""occlum-verify: inputs, exit statuses, workers and the terminal."""

import ctypes
import faulthandler
import json
import os
import pty
import resource
import signal
import subprocess
import sys
import termios
from pathlib import Path
from types import SimpleNamespace

import pytest

from occlum_verify import crosscheck, signing, verifier
from occlum_verify.cli import _files
from occlum_verify.cli.key import _main as _key
from occlum_verify.common.version import VERSION
from tests.cli import tools
from tests.support import elf


@pytest.fixture
def key(here):
    assert _key.main(["new", "release"]) == 0
    return "release.key"


def test_an_approval_is_one_line(cli):
    assert cli("good.elf") == (0, "good.elf: approved (gs profile, policy 1)\n", "")


def test_a_rejection_lists_independent_findings(cli):
    run = cli("bad.elf")
    assert run.status == 1
    assert "error[forbidden-instruction]" in run.out
    assert "error[unproven-access]" in run.out
    assert "bad.elf: rejected (gs profile, policy 1): 2 problems" in run.out


def test_an_ordinary_executable_gets_one_line(cli):
    run = cli("/bin/sh")
    [line] = run.out.splitlines()
    assert (run.status, run.err) == (1, "")
    assert "not built for the sandbox" in line and "occlum-cc" in line


@pytest.mark.parametrize(
    ("content", "rule"),
    [
        (b"", "not-elf"),
        (b"hello\n", "not-elf"),
        (elf.wrap(elf.LABEL + elf.UD2)[:70], "malformed-elf"),
        (elf.wrap(elf.LABEL + elf.UD2, e_machine=183), "wrong-elf-kind"),
        (elf.wrap(elf.LABEL + elf.UD2, e_type=1), "wrong-elf-kind"),
    ],
    ids=["empty", "text", "cut-off", "arm", "object"],
)
def test_a_file_that_was_read_and_is_no_program_exits_1(cli, content, rule):
    Path("file").write_bytes(content)
    run = cli("file")
    assert run.status == 1 and f"[{rule}]" in run.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no input"),
        (["missing.elf"], "missing.elf: cannot read the file: No such file"),
        ([""], "cannot read the file"),
        (["good.elf", "--sign", "missing.key"], "missing.key"),
        (["bad.elf", "--sign", "missing.key"], "missing.key"),
        (["good.elf", "-o", "out"], "-o needs --sign"),
        (["good.elf", "-j", "0"], "above 0"),
        (["good.elf", "--form", "json"], "unrecognized"),
        (["good.elf", "--report", "./good.elf"], "would overwrite good.elf"),
        (["good.elf", "--report", "good.elf/report"], "cannot write"),
        (["good.elf", "--report", ""], "--report"),
        (["good.elf", "--remote", "URL", "--sign", "local.key"], "a local key"),
        (["good.elf", "--remote", "URL", "--cross-check"], "cannot be used together"),
        (["--explain", "unproven-acess"], "did you mean unproven-access?"),
        (["--explain", "overlap", "bad.elf"], "takes no FILE"),
    ],
)
def test_what_cannot_run_exits_2(cli, arguments, message):
    run = cli(*arguments)
    assert run.status == 2 and message in run.err


def test_the_worst_status_wins_and_every_file_is_reported_in_order(cli):
    assert cli("good.elf", "bad.elf").status == 1
    run = cli("bad.elf", "missing", "--format", "json", "-j", "3", "good.elf")
    assert run.status == 2
    verdicts = [(each["path"], each["verdict"]) for each in run.json["results"]]
    assert verdicts == [("bad.elf", "rejected"), ("good.elf", "approved")]
    assert [each["path"] for each in run.json["errors"]] == ["missing"]
    assert run.json["summary"] == {"approved": 1, "rejected": 1, "errors": 1}


def test_a_file_may_be_named_like_an_option(cli):
    os.rename("bad.elf", "--help")
    assert cli("good.elf", "-j1", "--", "--help").status == 1


def test_require_profile(cli):
    assert cli("good.elf", "--require-profile", "gs").status == 0
    run = cli("good.elf", "--require-profile", "mpx")
    assert run.status == 1 and "profile-mismatch" in run.out


def test_a_directory_is_searched_for_programs(cli):
    good = Path("good.elf").read_bytes()
    Path("build/deep").mkdir(parents=True)
    Path("build/deep/tool").write_bytes(good)
    Path("build/link").symlink_to("../good.elf")
    Path("build/loop").symlink_to(".")
    Path("build/main.o").write_bytes(elf.wrap(elf.LABEL, e_type=1))
    Path("build/notes.txt").write_text("notes")
    os.mkfifo("build/pipe")
    run = cli("build")
    assert run.status == 0
    assert run.out.splitlines() == [
        "build/link: approved (gs profile, policy 1)",
        "build/deep/tool: approved (gs profile, policy 1)",
        "2 files: 2 approved, 0 rejected (skipped 4 other files)",
    ]
    Path("build/empty.elf").touch()
    assert cli("build").status == 1
    Path("build/dangling.elf").symlink_to("nowhere")
    assert cli("build").status == 2


def test_a_directory_with_no_program_is_an_error(cli):
    Path("empty").mkdir()
    run = cli("good.elf", "empty")
    assert run.status == 2 and "empty: found no ELF program" in run.err


def test_the_answers_do_not_depend_on_the_number_of_workers(cli):
    for number in range(12):
        Path(f"{number}.elf").write_bytes(
            Path("bad.elf" if number % 3 else "good.elf").read_bytes()
        )
    assert cli(".", "-j1") == cli(".", "-j4")


def test_a_file_past_the_limit_is_rejected_unread(cli):
    os.truncate("good.elf", (1 << 30) + 1)
    run = cli("good.elf")
    assert run.status == 1 and "limit-exceeded" in run.out


@pytest.mark.parametrize(("name", "status"), [("good.elf", 0), ("bad.elf", 1)])
def test_standard_input(here, name, status):
    run = tools.run("occlum-verify", "-", input=Path(name).read_bytes(), text=False)
    assert (run.returncode, run.stderr) == (status, b"")
    assert b"-: " in run.stdout


def _segfault():
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


@pytest.mark.parametrize(
    ("crash", "message"),
    [
        (_segfault, "crashed (signal 11"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed (signal 9"),
        (lambda: os._exit(0), "crashed (status 0)"),
        (lambda: sys.exit(0), "crashed"),
        (lambda: 1 // 0, "internal error: ZeroDivisionError"),
        (lambda: bytearray(1 << 62), "out of memory"),
    ],
)
def test_a_crash_is_exit_2_and_costs_only_its_own_file(cli, key, monkeypatch, crash, message):
    verify = verifier.verify
    monkeypatch.setattr(
        verifier, "verify", lambda data, **kw: crash() if b"crash" in data else verify(data, **kw)
    )
    Path("crash.elf").write_bytes(Path("good.elf").read_bytes() + b"crash")
    Path("out").mkdir()
    run = cli("crash.elf", "good.elf", "-j1", "--sign", key, "-o", "out", "--report", "r.json")
    assert run.status == 2 and message in run.err
    assert os.listdir("out") == ["good.elf"]
    assert [each["path"] for each in json.loads(Path("r.json").read_text())["results"]] == [
        "good.elf"
    ]
    assert cli("crash.elf").status == 2


def test_what_a_library_prints_stays_out_of_the_report(cli, monkeypatch):
    verify = verifier.verify
    monkeypatch.setattr(
        verifier, "verify", lambda d, **kw: os.write(1, b"noise") and verify(d, **kw)
    )
    assert cli("good.elf", "--format=json").json["results"][0]["verdict"] == "approved"


def test_only_an_approval_is_signed(cli, key):
    assert cli("bad.elf", "--sign", key, "-o", "bad.signed").status == 1
    assert not Path("bad.signed").exists()
    run = cli("good.elf", "--sign", key, "-o", "good.signed")
    assert run.status == 0 and "wrote good.signed" in run.out
    signed = Path("good.signed").read_bytes()
    assert signed[: -signing.BLOCK_SIZE] == Path("good.elf").read_bytes()
    assert cli("good.signed").status == 0
    assert cli("--check-signature", "--trust", "release.pub", "good.signed").status == 0
    run = cli("--check-signature", "--trust", "release.pub", "good.elf")
    assert run.status == 1 and "[untrusted-signature]" in run.out


def test_a_file_that_the_cross_check_vetoes_is_not_signed(cli, key, monkeypatch):
    finding = verifier.Finding(stage=4, rule="cross-check", address=0x1000, message="escapes")
    veto = SimpleNamespace(
        report=verifier.Report(profile="gs", findings=(finding,)), note="a note", fields={"a": 1}
    )
    monkeypatch.setattr(crosscheck, "require_angr", lambda: None)
    monkeypatch.setattr(crosscheck, "second_opinion", lambda data, report: veto)
    run = cli("good.elf", "--cross-check", "--sign", key, "-o", "out", "--report", "r.json")
    assert run.status == 1 and "error[cross-check]" in run.out and "good.elf: a note" in run.out
    assert json.loads(Path("r.json").read_text())["results"][0]["a"] == 1
    assert not Path("out").exists()


def test_a_report_never_replaces_the_key(cli, key):
    before = Path(key).read_bytes()
    assert cli("good.elf", "--sign", key, "--report", key).status == 2
    assert Path(key).read_bytes() == before


def test_nor_a_signature_that_has_its_default_name(cli, key):
    assert cli("good.elf", "--sign", key, "--detached").status == 0
    assert cli("good.elf", "--sign", key, "--detached", "--report", "good.elf.sig").status == 2
    assert Path("good.elf.sig").stat().st_size == signing.BLOCK_SIZE


def test_a_signature_does_not_count_towards_the_size_limit(cli, key, monkeypatch):
    monkeypatch.setattr(_files, "MAX_FILE", Path("good.elf").stat().st_size)
    assert cli("good.elf", "--sign", key).status == 0
    assert cli("good.elf", "--check-signature", "--trust", "release.pub").status == 0


def _on_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    environment = tools.environment(TERM="xterm", **variables)
    shown = b""
    command = ["occlum-verify", *arguments]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        try:
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
        except OSError:  # how Linux reports that the other end has closed
            pass
    os.close(ours)
    return shown.decode()


def test_colour_and_progress_are_for_terminals(cli):
    shown = _on_terminal("good.elf", "bad.elf")
    assert "\x1b[1;31merror[" in shown and "verifying" in shown
    assert "\x1b[1;3" not in _on_terminal("bad.elf", NO_COLOR="1")
    piped = cli("good.elf", "bad.elf")
    assert "\x1b" not in piped.out and piped.err == ""
    assert "\x1b[1;32mapproved" in cli("good.elf", "--color=always").out


@pytest.mark.parametrize("command", ["occlum-verify", "occlum-inspect", "occlum-run"])
def test_version_and_help(command):
    assert tools.run(command, "--version").stdout == f"{command} {VERSION}\n"
    assert "exit status" in tools.run(command, "--help").stdout


@pytest.mark.parametrize(
    ("argument", "unwanted"),
    [
        ("--help", "occlum_verify.verifier elftools dataclasses"),
        ("good.elf", ".explain .signing jinja2 pyvex networkx cryptography tqdm multiprocessing"),
    ],
)
def test_the_quick_paths_import_nothing_heavy(here, argument, unwanted):
    run = tools.run("occlum-verify", argument, env=tools.environment(PYTHONPROFILEIMPORTTIME="1"))
    assert run.returncode == 0 and "argparse" in run.stderr
    assert [name for name in unwanted.split() if name in run.stderr] == []
