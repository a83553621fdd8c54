"""What occlum-cc makes patchable, and what it says of a patch that could not work."""

import subprocess

import pytest

from occlum_verify.toolchain._patches import support
from occlum_verify.toolchain._patches.linked import Linked
from occlum_verify.toolchain._target import GS_2
from tests.patches.conftest import STRICT, Build, cc, flags_of
from tests.support import loader
from tests.support.toolchain import kept_source

KINDS = """
#include <ctype.h>
#include <emmintrin.h>
static int __attribute__((always_inline)) inline forced(int x) { return x; }
static int db_static(int x) { return forced(x); }
inline int db_inline(int x) { return x; }
__attribute__((gnu_inline)) inline
int db_shared(int x) { return _mm_cvtsi128_si32(_mm_slli_si128(_mm_set1_epi32(x), 1)); }
__attribute__((weak)) int db_weak(int x) { return x; }
int (*db_pointer(int x))(int) { return x ? db_static : 0; }
char *other(int x) { switch (x) { case 1: x++; /* falls through */ case 2: return "é"; } return 0; }
int main(void) { return db_static(1) + db_inline(2) + db_weak(3); }
"""
MARKED = "#include <occlum/patch.h>\nOCCLUM_PATCHABLE int f(void) { return 0; }\n"
MAIN = "int main(void) { return 0; }\n"


def written(folder, text, name="fix.c"):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--patchable", "db_pointer db_weak main other"),
        ("--patchable=db_*", "db_pointer db_static db_weak"),
        ("--patchable=other,db_static,absent", "db_static other"),
        ("--patchable=*", "db_pointer db_static db_weak main other"),
    ],
)
def test_the_option_chooses_functions(tmp_path, compiler, option, expected):
    source, output = written(tmp_path, KINDS), tmp_path / "file.o"
    flags = [f"--compiler={compiler}", "-O2", *STRICT[:1], "-Werror", "-MD"]
    assert cc(*flags, option, "-c", source, "-o", output) == 0
    labels = [each for each in kept_source(output).text.split() if each.endswith(".patchable:")]
    assert sorted(each.split(".")[0] for each in labels) == expected.split()
    assert "ctype.h" in (tmp_path / "file.d").read_text()


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.slow)])
def test_an_inline_definition_of_a_named_function_is_not_used(tmp_path, compiler):
    source, output = written(tmp_path, KINDS), tmp_path / "file.o"
    for option, is_called in (("--patchable=absent", False), ("--patchable=db_inline", True)):
        assert cc(f"--compiler={compiler}", "-O2", option, "-c", source, "-o", output) == 0
        assert ("\tdb_inline" in kept_source(output).text) == is_called


def test_a_program_with_no_such_function_keeps_its_bytes(tmp_path, capfd):
    source = written(tmp_path, MAIN)
    assert cc("-c", written(tmp_path, MARKED, "unused.c"), "-o", tmp_path / "unused.o") == 0
    subprocess.run(["ar", "rcs", "unused.a", "unused.o"], cwd=tmp_path, check=True)
    assert cc(source, "-o", tmp_path / "plain") == 0
    assert cc("--patchable=absent", source, tmp_path / "unused.a", "-o", tmp_path / "asked") == 0
    assert (tmp_path / "asked").read_bytes() == (tmp_path / "plain").read_bytes()
    assert "warning: --patchable: no function absent was made patchable" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("text", "flags", "why"),
    [
        (MAIN, "--profile=mpx --patchable", "not supported in the mpx profile"),
        (MARKED, "--profile=mpx -c", "not supported in the mpx profile"),
        (MAIN, "--patchable=a,,b", "takes functions' names"),
        (MAIN, "--patchable --no-rewrite", "cannot go with --no-rewrite"),
        (MARKED + MAIN, "-static", "-static cannot go with patches"),
        (MARKED + MAIN, "--check-calls", "--check-calls cannot go with patches"),
        (MARKED, "-shared", "only a program's functions can be patchable"),
        (MARKED.replace("OCCLUM", "int g(int x) { OCCLUM") + "return f(); }", "-c", "f is nested"),
        (MAIN, "--patch-for=absent", "absent: no such file"),
        (MAIN, "--patch-for=/bin/sh", "is not a program from occlum-cc"),
    ],
)
def test_a_build_that_cannot_have_patches_says_why(tmp_path, capfd, text, flags, why):
    assert cc(*flags.split(), written(tmp_path, text), "-o", tmp_path / "out") == 1
    assert why in capfd.readouterr().err and not (tmp_path / "out").exists()


LEFT = "#include <occlum/patch.h>\nint left(void) { return 1; }\n"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("int lefty(void) { return 1; }", "has no function lefty"),
        (LEFT + "int rite(void) { return 1; }", "has no function rite"),
        (LEFT + "int plain(int x) { return x; }", "plain is not patchable"),
        ("static int left(void) { return 1; } void *p = left;", "replaces nothing"),
        ("extern int gone; int left(void) { return gone; }", "has no gone"),
        ("int unlabelled(int); int left(void) { return unlabelled(1); }", "cannot call unlabelled"),
        (LEFT + "int old(void) OCCLUM_ORIGINAL(right); void *p = old;", "names no function"),
        (LEFT + "int old(void) OCCLUM_ORIGINAL(left); void *p = old;", ""),
    ],
)
def test_a_patch_that_does_not_fit_its_program_is_not_made(built, tmp_path, capfd, text, why):
    output = tmp_path / "fix"
    assert built().link(output, written(tmp_path, text)) == bool(why)
    assert why in capfd.readouterr().err and output.exists() != bool(why)


def test_a_patch_needs_the_program_as_it_was_linked(built, tmp_path, capfd):
    elf, source, output = built().elf, written(tmp_path, LEFT), tmp_path / "fix"
    subprocess.run(["strip", elf, "-o", tmp_path / "stripped"], check=True)
    assert cc("-fPIC", "-c", source, "-o", tmp_path / "plain.o") == 0
    for arguments, why in (
        ([f"--patch-for={tmp_path}/stripped", source], "is stripped"),
        ([f"--patch-for={built().patch('digit1')}", source], "not a program with a patchable"),
        ([f"--patch-for={elf}", "--policy=1", source], "has policy 2, so its patch must too"),
        ([f"--patch-for={elf}", tmp_path / "plain.o"], "compile its file with --patch-for"),
    ):
        assert cc(*arguments, "-o", output) == 1
        assert why in capfd.readouterr().err


SAME_NAMES = """
static int value = {value};
static int get(void) {{ return value; }}
int from_{name}(void) {{ return get(); }}
"""
USES_BOTH = """
#include <dlfcn.h>
#include <occlum/patch.h>
#include <stdio.h>
int from_a(void), from_b(void);
int main(int argc, char **argv) {
    const char *why = argc > 1 && !occlum_patch_apply(argv[1]) ? dlerror() : "";
    printf("%d %d %s", from_a(), from_b(), why);
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", ["--policy=2", "--policy=1", "clang"])
def test_static_names_are_those_of_the_patched_file_and_of_one_build(tmp_path, capfd, way):
    def build(name, value):
        (folder := tmp_path / name).mkdir()
        a = written(folder, SAME_NAMES.format(name="a", value=value), "a.c")
        b = written(folder, SAME_NAMES.format(name="b", value=2), "b.c")
        own = ["--patchable=get", a, b]
        return Build(folder, flags_of(way)[0], own, written(folder, USES_BOTH, "main.c"))

    first, other = build("first", 1), build("other", 3)
    text = "extern int value; int get(void) { return 10 * value; }"
    assert first.link("fix", written(tmp_path, text)) == 1
    assert "has a patchable get in a.c and b.c" in capfd.readouterr().err
    patch = first.patch("fix", written(tmp_path, text, "b.c"))
    assert first.run("/p/fix") == "1 20 "
    (other.patches / "fix").write_bytes(patch.read_bytes())
    assert other.run("/p/fix").startswith("3 2 /p/fix: made for another program, or another build")


FEATURES = loader.ROOT / "tests/toolchain/features"
CXX_FEATURES = loader.ROOT / "tests/toolchain/cxx/features"


@pytest.mark.slow
@pytest.mark.parametrize("policy", "21")
@pytest.mark.parametrize("name", ["control", "frames", "pointers", "stacks", "vectors"])
def test_c_behaves_as_natively_with_every_function_patchable(tmp_path, name, policy):
    source, flags = FEATURES / f"{name}.c", ["-O2", "-w", "-ffp-contract=off"]
    subprocess.run(["gcc", *flags, source, "-lm", "-o", tmp_path / "native"], check=True)
    assert cc(*flags, f"--policy={policy}", "--patchable=*", source, "-o", tmp_path / "elf") == 0
    done = loader.run(loader.approve(tmp_path / "elf"))
    assert (done.returncode, done.stdout) == (0, subprocess.check_output([tmp_path / "native"]))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["--policy=2", "clang-23"])
@pytest.mark.parametrize("name", ["exceptions", "language"])
def test_cxx_passes_its_checks_with_every_function_patchable(tmp_path, name, way):
    flags = [*flags_of(way)[0], "-O2", "-w", "--patchable=*"]
    flags += ["-fno-assume-sane-operator-new"] * ("clang" in way)  # this one counts its calls
    through, program = tmp_path / "c.o", tmp_path / "elf"
    assert cc(*flags, "-fexceptions", "-c", CXX_FEATURES / "through_c.c", "-o", through) == 0
    sources = [CXX_FEATURES / f"{name}.cpp", through]
    assert cc(*flags, "-std=c++20", *sources, "-o", program, cxx=True) == 0
    assert len(Linked(program.read_bytes()).records) > 8
    done = loader.run(loader.approve(program))
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_running_half_compiles_with_no_warning():
    flags = [
        each.replace("-I", "-isystem", "ziglang" in each) for each in support.compiler_flags(GS_2)
    ]
    flags.remove("-w")
    files = sorted(support.FOLDER.glob("*.c"))
    subprocess.run(["gcc", "-fsyntax-only", *flags, *STRICT, *files], check=True)
