"""Every option of ld either gives a working program or is refused by name."""

import functools
import subprocess
from pathlib import Path

import pytest

from occlum_verify.verifier import verify
from tests.support import loader
from tests.support.toolchain import PROFILES, choice, occlum_cc
from tests.toolchain import ld_options

PROGRAM = Path(__file__).with_name("linked.c")
INPUTS = ["main.o", "-L.", "-ltwice"]
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ld_options.write_files(tmp_path)


def prepare(*flags):
    Path("twice.c").write_text("int twice(int n) { return 2 * n; }\n")
    assert occlum_cc(*flags, "-O2", "-c", PROGRAM, "-o", "main.o") == 0
    assert occlum_cc(*flags, "-O2", "-c", "twice.c") == 0
    subprocess.run(["ar", "rcs", "libtwice.a", "twice.o"], check=True)


@functools.cache
def behaviour(program: bytes) -> str:
    if findings := verify(program).findings:
        return f"rejected: {findings[0].rule}"
    done = loader.run(loader.sign(program), options=["--memory=64M"])
    return done.stdout.decode().strip() if done.returncode == 0 else f"status {done.returncode}"


def outcome(words, capfd, *flags) -> str:
    """`works`, `refused`, or what went wrong."""
    output = Path("a.out")
    output.unlink(missing_ok=True)
    status = occlum_cc(*flags, *(f"-Wl,{each}" for each in words), *INPUTS)
    message = capfd.readouterr().err
    if status == 0:
        return behaviour(output.read_bytes()) if output.exists() else "no program"
    last = message.splitlines()[-1]
    named = last.startswith("occlum-cc: error: ") and f" option {words[0]}" in last
    return "refused" if named and not output.exists() else message


@pytest.mark.parametrize(
    ("flags", "every_use"),
    [
        slow("--profile=gs", True),
        slow("--policy=1", True),
        slow("--profile=mpx", True),
        slow("-DNESTED", False),
        slow("-flto", False),
    ],
)
def test_all_that_ld_lists(flags, every_use, capfd):
    prepare(*flags.split())
    options = ld_options.listed(every_use=every_use)
    found = {" ".join(words): outcome(words, capfd, *flags.split()) for words in options}
    wrong = [f"{name}: {each}" for name, each in found.items() if each not in ("works", "refused")]
    assert not wrong, "\n".join(wrong)
    assert list(found.values()).count("works") > 190


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("words", ["-z pack-relative-relocs", "-zpack-relative-relocs", "@packed"])
def test_packed_relocations_are_undone(words, profile, capfd):
    Path("packed").write_text("-z pack-relative-relocs")
    prepare(*choice(profile))
    assert outcome(words.split(), capfd, *choice(profile)) == "works"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-Ttext=0x1000", "-Ttext=0x1000 is not supported: it gives a program that is not a pos"),
        ("--unique=.init_array", "has its section .init_array out of place"),
        ("--split-by-file=4096", "has its section .text.0 out of place"),
        ("-s,-z,now,--no-pi,-Map,map", "option --no-pi is not"),
        ("-no-pie,--gc-sections,-no-pie", "option -no-pie is not"),
        ("-s,-emain", "option -emain is not supported: it gives a program that skips libc's"),
        ("--oformat,binary", "option --oformat binary"),
        ("-O1,--no-such-option,-s", "ld fails with the option --no-such-option\n"),
    ],
)
def test_only_the_option_at_fault_is_named(options, message, capfd):
    prepare()
    assert occlum_cc(f"-Wl,{options}", *INPUTS) == 1
    assert message in capfd.readouterr().err
    assert not Path("a.out").exists()


def test_constants_cannot_be_relocated(capfd):
    prepare()
    Path("fixed.s").write_text(".section .rodata\n.quad main\n")
    assert occlum_cc("-Wl,-z,notext", "fixed.s", *INPUTS) == 1
    message = "option -z notext is not supported: it gives a program that has relocations"
    assert message in capfd.readouterr().err


def test_no_option_is_blamed_for_a_missing_function(capfd):
    prepare()
    assert occlum_cc("-Wl,-O1,-z,now", "main.o") == 1
    message = capfd.readouterr().err
    assert "undefined reference to `twice'" in message and "option" not in message


@pytest.mark.parametrize("question", ["--help", "--version"])
def test_a_question_leaves_an_older_output_alone(question, capfd):
    Path("a.out").write_text("older")
    assert occlum_cc(f"-Wl,{question}", PROGRAM) == 0
    assert capfd.readouterr().out
    assert Path("a.out").read_text() == "older"


def test_an_entry_point_may_lead_to_the_usual_one(capfd):
    prepare()
    Path("first.s").write_text(".globl first\nfirst: jmp _start\n")
    assert outcome(["-efirst"], capfd, "first.s") == "works"
    assert outcome(["-efirst"], capfd, "first.s", "-flto") == "works"


@pytest.mark.parametrize("words", ["--wrap unused", "-M", slow("aliases.ld")])
def test_libc_can_call_a_nested_function_whatever_the_options(words, capfd):
    prepare("-DNESTED")
    assert outcome(words.split(), capfd) == "works"


def test_libc_can_call_a_nested_function_of_a_partial_link(capfd):
    prepare("-DNESTED")
    assert occlum_cc("-r", "main.o", "twice.o", "-o", "both.o") == 0
    Path("both.o").replace("main.o")
    assert outcome([], capfd) == "works"


@pytest.mark.parametrize(
    "words", ["-z muldefs", "--allow-mul", "--defsy twice=twin", "-T twin.ld", "@redirect"]
)
def test_flto_follows_a_call_that_an_option_redirects(words, capfd):
    prepare()
    several = "mul" in words
    Path("twin.ld").write_text("twice = twin;\n")
    Path("redirect").write_text("--defsym twice=twin\n")
    Path("first.c").write_text(f"int {'twice' if several else 'twin'}(int n) {{ return 2 * n; }}")
    Path("second.c").write_text("int twice(int n) { return 0; }")
    assert outcome(words.split(), capfd, "-flto", "-O2", "first.c", "second.c") == "works"
