"""occlum-run --dev, and what a program says when it is started directly."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.cli import tools
from tests.support import elf, loader, toolchain

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    toolchain.compile_files([HERE / "probe.c"], folder / "probe")
    (folder / "bad").write_bytes(elf.build_many(["syscall"], "gs")[0])
    (folder / "bad").chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def programs(built, here):
    shutil.copytree(built, here, dirs_exist_ok=True)


def dev(*words, variables=None, **options):
    environment = tools.environment(loader=True, **variables or {})
    return tools.run("occlum-run", "--dev", *words, env=environment, **options)


def shell(script, *options, **more):
    return dev(*options, "sh", "-c", script, **more)


def wait_until_gone(path):
    deadline = time.monotonic() + 60
    while os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not os.path.exists(path)


def test_arguments_input_and_status_are_passed_on():
    run = shell("./probe '' 'two words' --help; ./probe input", input="\7")
    assert (run.returncode, run.stdout, run.stderr) == (7, "[./probe][][two words][--help]", "")


@pytest.mark.parametrize("profile", ["gs1", "mpx"])
def test_the_other_targets_run_and_start_programs(profile):
    toolchain.compile_files([HERE / "probe.c"], "other", profile)
    run = dev("./other", "spawn", "./probe", "exec", "./other", "word")
    assert (run.returncode, run.stdout, run.stderr) == (0, "[./other][word]", "")


def test_a_program_gets_its_callers_environment_and_no_more():
    run = shell("env -i A=1 ./probe environment; env -i sh -c './probe environment' | grep -v PWD=")
    assert (run.stdout, run.stderr) == ("A=1\n", "")
    plain = {"PATH": tools.environment(loader=True)["PATH"], "odd-name": "x"}
    run = tools.run("occlum-run", "--dev", "./probe", "environment", env=plain)
    assert {line.partition("=")[0] for line in run.stdout.splitlines()} == {*plain, "TMPDIR"}


def test_every_way_to_start_a_program_is_noticed():
    subprocess.run(["gcc", HERE / "starter.c", "-o", "starter"], check=True)
    Path("script").write_text("#! ./probe  one argument \n")
    Path("script").chmod(0o755)
    run = shell("./starter; ./script last")
    expected = "[name][word]" * 9 + "[./probe]" + "[./probe][one argument][./script][last]"
    assert (run.stdout, run.stderr) == (expected, "")


def test_what_linux_would_not_start_is_not_started():
    Path("probe").chmod(0o644)
    run = shell("./probe")
    assert (run.returncode, run.stdout) == (126, "") and "Permission denied" in run.stderr


def test_a_signal_that_ends_the_program_ends_the_process():
    assert dev("./probe", "abort").returncode == -signal.SIGABRT


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 15), (signal.SIGKILL, -9)])
def test_a_signal_reaches_the_program_and_leaves_no_files(sent, status):
    command = ["occlum-run", "--dev", "sh", "-c", 'echo "$TMPDIR"; exec ./probe wait']
    environment = tools.environment(loader=True)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        folder = Path(process.stdout.readline().strip()).parent
        assert process.stdout.readline() == "ready\n" and folder.is_dir()
        process.send_signal(sent)
        assert process.wait(600) == status
    wait_until_gone(folder)


OPENS = './probe open new w "$TMPDIR/new" w ../data/file r ../data/file w "$TMPDIR/../new" w'


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ([], "yynnn"),
        (["--dir", "../data:ro"], "yyynn"),
        (["--dir", "../data", "--dir", ".:ro"], "nyyyn"),
    ],
)
def test_only_the_folder_and_what_is_granted_can_be_reached(options, allowed, here):
    Path("../data").mkdir()
    Path("../data/file").touch()
    assert shell(OPENS, *options).stdout == allowed


def test_a_nested_session_adds_to_the_grants(here):
    for name in ("../outer", "../inner", "below"):
        Path(name).mkdir()
    opens = "./probe open ../outer/new w ../inner/new w below/new w"
    script = f"occlum-run --dev --dir ../inner --dir below:ro {opens}; {opens}"
    assert shell(script, "--dir", "../outer").stdout == "yyy" + "yny"


def test_the_folder_is_granted_by_the_path_that_the_shell_shows(here):
    link = here.with_name("link")
    link.symlink_to(here)
    assert dev("./probe", "open", link / "new", "w", variables={"PWD": str(link)}).stdout == "y"


def test_an_inner_grant_holds_by_the_path_that_the_shell_shows(here):
    link = here.with_name("link")
    link.symlink_to(here)
    Path("data").mkdir()
    opens = ["./probe", "open", link / "new", "w", link / "data/new", "w"]
    assert dev("--dir", "data:ro", *opens, variables={"PWD": str(link)}).stdout == "yn"


def test_a_grant_cannot_be_redirected_for_a_later_program():
    for name in ("data", "../private"):
        Path(name).mkdir()
        Path(name, "file").touch()
    read = "./probe open /data/file r"
    run = shell(f"{read}; mv data old; ln -s ../private data; {read}", "--dir", "data:/data:ro")
    assert (run.returncode, run.stdout) == (125, "y") and "has become a link" in run.stderr


def test_what_the_session_runs_natively_cannot_be_written(here):
    loader.make("install", f"PREFIX={here}/tools/loader")
    for name in ("python/modules", "scratch"):
        Path(name).mkdir(parents=True)
    variables = {
        "OCCLUM_LOAD": f"{here}/tools/loader/bin/occlum-load",
        "PYTHONPATH": f"{here}/python/modules",
        "TMPDIR": f"{here}/scratch",
    }
    paths = ("new", "$TMPDIR/new", "tools/new", "python/modules/new.py", "$TMPDIR/../new")
    run = shell("./probe open " + " ".join(f'"{each}" w' for each in paths), variables=variables)
    assert run.stdout == "yynnn", run.stderr


def test_the_verifier_imports_nothing_from_the_folder(here):
    script = 'echo \'open("$PWD/ran", "w")\' >tomllib.py; ./bad'.replace("$PWD", str(here))
    run = shell(script, variables={"PYTHONPATH": str(here)})
    assert "error[forbidden-instruction]" in run.stderr and not Path("ran").exists()


@pytest.mark.parametrize(
    ("words", "status"),
    [(["./bad"], 126), (["./probe", "exec", "./bad"], 99), (["./probe", "spawn", "./bad"], 99)],
)
def test_a_rejected_program_is_explained_and_not_run(words, status):
    run = dev(*words)
    assert (run.returncode, run.stdout) == (status, "")
    assert "error[forbidden-instruction]" in run.stderr


def test_a_native_program_cannot_be_started_from_the_sandbox():
    shutil.copy("/bin/echo", "echo")
    run = dev("./probe", "exec", "./echo", "ran")
    assert (run.returncode, run.stdout) == (99, "") and "not-sandboxed" in run.stderr


def test_a_program_is_verified_once_and_a_changed_one_again():
    """With its socket gone, the verifier can no longer be asked."""
    data = Path("probe").read_bytes()
    for name, mark in (("second", b"mark-2"), ("third", b"mark-3")):
        Path(name).write_bytes(data.replace(b"mark-1", mark))
    run = shell(
        "./probe mark; cp second probe; ./probe mark; rm $TMPDIR/../verifier;"
        " cp probe copy; ./copy mark; cp third probe; ./probe mark"
    )
    assert (run.returncode, run.stdout) == (126, "mark-1\nmark-2\nmark-2\n")
    assert "the verifier did not answer" in run.stderr


def test_a_remembered_signature_does_not_fit_a_changed_program():
    """The change lies past the bytes by which signatures are looked up."""
    padding = '__asm__(".section .rodata; .zero 100000; .text");'
    code = f'{padding} volatile char text[] = "mark-1"; int main(void) {{ return text[5]; }}'
    data = toolchain.compile_c(code, ".", flags=["-O2", "-s"]).rename("large").read_bytes()
    assert data.index(b"mark-1") > 64 << 10
    Path("changed").write_bytes(data.replace(b"mark-1", b"mark-2"))
    Path("changed").chmod(0o755)
    run = shell(
        "./large; echo $?; ./changed; echo $?; rm $TMPDIR/../verifier;"
        " ./changed; echo $?; ./large; echo $?"
    )
    assert run.stdout.split() == ["49", "50", "50", "126"]


def test_a_program_that_another_key_signed_is_verified_all_the_same():
    for name in ("probe", "bad"):
        loader.sign(name, name)
    run = shell("./probe mark; ./bad")
    assert (run.returncode, run.stdout) == (126, "mark-1\n")


def test_occlum_load_runs_nothing_unsigned_in_a_session():
    load = f"occlum-load --trust {loader.trust()} --dir ."
    run = shell(
        f"./probe mark; {load} probe mark; {load} {loader.approve('probe')} exec probe mark"
    )
    assert (run.returncode, run.stdout, run.stderr.count("not signed")) == (99, "mark-1\n", 2)


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ([], 125, "name a command"),
        (["no-such-command"], 127, "no-such-command: No such file"),
        (["--dir", "missing", "echo", "ran"], 125, "missing: No such file"),
        (["--memory", "lots", "echo", "ran"], 125, "a size must be"),
    ],
)
def test_a_mistake_is_named_before_the_command_runs(words, status, complaint):
    run = dev(*words)
    assert (run.returncode, run.stdout) == (status, "") and complaint in run.stderr


def test_an_installed_loader_brings_its_parts(tmp_path):
    prefix = tmp_path / "a prefix"
    loader.make("install", f"PREFIX={prefix}")
    assert not (prefix / "bin/occlum-dev").exists()
    variables = {"OCCLUM_LOAD": str(prefix / "bin/occlum-load")}
    run = shell("./probe mark", variables=variables)
    assert (run.stdout, run.stderr) == ("mark-1\n", "")
    shutil.rmtree(prefix / "lib/occlum-dev")
    run = shell("./probe mark", variables=variables)
    assert run.returncode == 125 and "make -C enclave-loader" in run.stderr


def test_with_binfmt_misc_a_program_says_how_to_run_it():
    """The table is that of a namespace, which needs Linux 6.7. The machine's is left alone."""
    Path("table").mkdir()
    script = (
        "mount -t binfmt_misc none table && occlum-run --print-binfmt >table/register || exit 1;"
        " ./probe mark; echo $?; /bin/echo native;"
        # A static program is not preloaded, and so it is Linux that starts the runner.
        " occlum-run --dev --dir . ./static"
    )
    code = '#include <unistd.h>\nint main(void) { execl("probe", "name", "word", NULL); }'
    subprocess.run(["gcc", "-static", "-xc", "-", "-o", "static"], input=code.encode(), check=True)
    run = tools.run("unshare", "-Urm", "sh", "-c", script, env=tools.environment(loader=True))
    assert run.stdout == "126\nnative\n[name][word]", run.stderr
    assert run.stderr.startswith("./probe: this program is for the Occlum sandbox")
    assert "occlum-run --dev" in run.stderr and "occlum-load" in run.stderr


@pytest.mark.slow
def test_occlum_run_takes_cxx():
    Path("hi.cc").write_text('#include <string>\nint main() { return std::stoi("42"); }\n')
    assert tools.run("occlum-run", "hi.cc", env=tools.environment(loader=True)).returncode == 42
