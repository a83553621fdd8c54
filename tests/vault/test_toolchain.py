"""What occlum-cc makes of the vault guard, and --check-calls."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import loader, toolchain

ACCESSOR = "#include <occlum.h>\nint main(int n, char **v) { return sa_load8(v[n]); }\n"
ALLOCATOR = "#include <occlum.h>\nint main(void) { return !sa_alloc(1, 0, 0); }\n"
CALLS = Path(__file__).with_name("calls.c")


def refusal(capfd, folder, text, *flags, name="a.c"):
    (folder / name).write_text(text)
    assert toolchain.occlum_cc(folder / name, *flags, "-o", folder / "out") == 1
    assert not (folder / "out").exists()
    return capfd.readouterr().err


@pytest.mark.parametrize("profile", ["gs1", "mpx"])
def test_another_policy_is_an_error(profile, capfd, tmp_path):
    for text in (ACCESSOR, ALLOCATOR):
        said = refusal(capfd, tmp_path, text, *toolchain.choice(profile))
        assert "the vault needs policy 2" in said
    said = refusal(capfd, tmp_path, ALLOCATOR, *toolchain.choice(profile), "--check-calls")
    assert "--check-calls needs policy 2" in said


def test_only_a_program_that_uses_the_vault_asks_for_one(tmp_path):
    unused = "#include <occlum.h>\nint main(void) { return 0; }\n"
    for text, size in ((ACCESSOR, 12), (ALLOCATOR, 12), (unused, 8)):
        data = toolchain.approved(toolchain.compile_c(text, tmp_path, flags=["-O0"])).read_bytes()
        assert data[data.index(b"\1\0\0\0Occlum\0") - 4] == size


@pytest.mark.parametrize("flags", [["-std=c89", "-pedantic"], ["-xc++"]], ids=str)
def test_the_header_suits_other_languages(flags, tmp_path):
    (tmp_path / "a.c").write_text(ACCESSOR)
    strict = ["-Wall", "-Wextra", "-Werror", "-S", *flags]
    assert toolchain.occlum_cc(*strict, tmp_path / "a.c", "-o", tmp_path / "a.s") == 0
    assert "%gs:0x10010" in (tmp_path / "a.s").read_text()


@pytest.mark.parametrize(
    "guard",
    [
        "add %gs:0x10010,%rdi; mov (%rdi),%rax",
        "mov %esi,%edi; add %gs:0x10010,%rdi; mov (%rdi),%rax",
        "mov %edi,%edi; add %gs:0x10010,%rdi; mov 8(%rdi),%rax",
        "mov %edi,%edi; add %gs:0x10010,%rdi; add (%rdi),%rax",
        "mov %edi,%edi; add %gs:0x10010,%rdi; mov %rsp,(%rdi)",
        "mov %gs:0x10010,%rax",
    ],
)
def test_a_misspelled_guard_is_an_error_with_its_line(guard, capfd, tmp_path):
    said = refusal(capfd, tmp_path, f"f:\n{guard}\nret\n", "-c", "--policy=2", name="a.s")
    assert "a.s:2: %gs:0x10010 is only for the vault guard" in said


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """Runs calls.c, built with or without the option."""
    folder, built = tmp_path_factory.mktemp("calls"), {}
    assert toolchain.occlum_cc("-O2", "-c", CALLS, "-o", folder / "calls.o") == 0
    for checked in (False, True):
        flags = ["--check-calls"] * checked
        path = toolchain.compile_files([folder / "calls.o"], folder / f"{checked}", "gs", flags)
        rows = map(str.split, subprocess.check_output(["nm", path], text=True).splitlines())
        places = {row[2]: int(row[0], 16) for row in rows if len(row) == 3}
        built[checked] = loader.approve(path, path), places

    def run(checked, how, name="main"):
        path, places = built[checked]
        return loader.run(path, how, places[name] - places["main"]).returncode

    return run


def test_every_honest_transfer_still_works(calls):
    assert calls(False, "honest") == calls(True, "honest") == 0


@pytest.mark.parametrize("how", ["call", "tail", "qsort"])
@pytest.mark.parametrize("name", ["untaken", "aliased", "weakly_defined", "_exit"])
def test_a_function_whose_address_is_not_taken_cannot_be_reached(calls, how, name):
    assert calls(False, how, name) == 42
    assert calls(True, how, name) == 128 + signal.SIGILL
    assert calls(True, how, "taken") == 42


@pytest.mark.parametrize("how", ["gate", "after-setjmp"])
def test_nor_can_a_label_that_starts_no_function(calls, how):
    assert [calls(checked, how) for checked in (False, True)] == [42, 128 + signal.SIGILL]


def test_the_table_cannot_be_changed(calls):
    assert calls(True, "table", "__occlum_callable") == 128 + signal.SIGSEGV


def test_what_cannot_be_checked_is_refused(capfd, tmp_path):
    main = "int main(void) { return 0; }\n"
    (tmp_path / "f.c").write_text("void f(void) {}\n")
    subprocess.run(["gcc", "-c", tmp_path / "f.c", "-o", tmp_path / "f.o"], check=True)
    nested = "int main(int n) { int f(void) { return n; } int (*volatile p)(void) = f; p(); }\n"
    for text, flags, reason in [
        (main, [tmp_path / "f.o"], "f.o: this keeps no assembly"),
        (main, ["-Wl,--wrap=malloc"], "must see the whole program"),
        (main, ["-nostartfiles"], "needs libc and its start-up code"),
        (nested, [], "the address of a nested function"),
    ]:
        assert reason in refusal(capfd, tmp_path, text, "--check-calls", *flags)
