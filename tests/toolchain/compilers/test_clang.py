"""Programs that clang compiles are approved, and print what its native build prints."""

import functools
import re
import subprocess
from pathlib import Path

import pytest

from occlum_verify.verifier import verify
from tests.support import compilers, loader
from tests.support.toolchain import compile_files, kept_source, occlum_cc

HERE = Path(__file__).parent
NESTED_FUNCTIONS = ("control", "trampolines")  # which clang lacks
FEATURES = [p for p in sorted(HERE.parent.glob("features/*.c")) if p.stem not in NESTED_FUNCTIONS]
OWN = [HERE / "jumps.c", HERE / "ways.c"]
COMMON = ["-w", "-Dnoipa=noinline", "-ffp-contract=off"]
MORE = {"clang": ["-mcx16", "-D_Float16=float"]}  # clang 14 needs these natively too
TABLES = "-mllvm -min-jump-table-entries=4"
slow = functools.partial(pytest.param, marks=pytest.mark.slow)

BUILDS = [
    ("clang", "gs", f"-O2 -g {TABLES}"),
    ("clang", "mpx", f"-Os -fstack-clash-protection {TABLES}"),
    slow("clang", "gs", "-O0 -fstack-protector-all -fembed-bitcode"),
    slow("clang-23", "gs2", "-O0 -g"),
    slow("clang-23", "gs2", f"-O2 -gdwarf-4 -fstack-clash-protection {TABLES}"),
    slow("clang-23", "gs2", "-O3 -march=x86-64-v3 -fno-omit-frame-pointer -flto"),
    slow("clang-23", "gs2", "-Oz -ffunction-sections -fdata-sections -Wl,--gc-sections"),
    slow("clang-23", "gs1", f"-O1 -fPIC -fno-plt -march=native {TABLES}"),
    slow("clang-23", "mpx", f"-O2 -g {TABLES}"),
    slow("clang-23", "gs1", "-Oz -moutline -fbasic-block-sections=all"),
]


def output_of(program):
    result = loader.run(loader.approve(program))
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


@pytest.fixture(scope="module")
def native_output(tmp_path_factory):
    @functools.cache
    def output(name, source):
        program = tmp_path_factory.mktemp("native") / "program"
        half = ["-mf16c"] if source.stem == "ways" else []  # libgcc lacks clang 14's helpers
        command = [
            compilers.compiler(name),
            *COMMON,
            *MORE.get(name, ()),
            *half,
            source,
            "-lm",
            "-latomic",
            "-o",
            program,
        ]
        subprocess.run(command, check=True)
        return subprocess.run([program], check=True, capture_output=True).stdout

    return output


@pytest.mark.parametrize(("name", "profile", "flags"), BUILDS)
@pytest.mark.parametrize("source", FEATURES + OWN, ids=lambda path: path.stem)
def test_behaves_as_natively(source, name, profile, flags, native_output, tmp_path):
    flags = [f"--compiler={compilers.compiler(name)}", *COMMON, *MORE.get(name, ()), *flags.split()]
    program = compile_files([source], tmp_path / "elf", profile, flags)
    assert output_of(program) == native_output(name, source) != b""


@pytest.mark.parametrize("name", ["clang", slow("clang-23")])
def test_jump_tables_are_kept_where_no_register_is_free(name, tmp_path):
    """So jumps.c does test both places in which a register is parked."""
    flags = [f"--compiler={compilers.compiler(name)}", "-O2", "-S"]
    text = compile_files([HERE / "jumps.c"], tmp_path / "jumps.s", "gs", flags).read_text()
    assert len(re.findall(r"(?m)^\.LJTI\w+:", text)) == 4
    assert re.search(r"movq %r1[01],%xmm15", text)
    assert re.search(r"movq %r1[01],-\d+\(%r(sp|15)\)", text)


@pytest.mark.parametrize(("name", "policy"), [("clang", 1), slow("clang-23", 2)])
def test_objects_of_both_compilers_link_together(name, policy, tmp_path):
    (tmp_path / "a.c").write_text(
        "extern __thread int count;\n"
        "int apply(int (*f)(int), int n) { switch (n) { case 1: n = f(7); case 2: n ^= f(n);\n"
        "  case 3: n *= f(2); case 4: n -= f(n); case 5: count++; } return f(f(n) + 7); }\n"
    )
    (tmp_path / "b.c").write_text(
        "#include <stdio.h>\n__thread int count; int apply(int (*)(int), int);\n"
        "int main(int n, char **words) { int add(int x) { return x + n; }\n"
        '  n = apply(add, 5); printf("%d %d", n, count); }\n'
    )
    flags = [f"--compiler={compilers.compiler(name)}", "-O2", "-c", *TABLES.split()]
    first = compile_files([tmp_path / "a.c"], tmp_path / "a.o", "gs", flags)
    assert ".LJTI" in kept_source(first).text
    program = compile_files([first, tmp_path / "b.c"], tmp_path / "elf")
    assert verify(program.read_bytes()).policy_version == policy
    assert output_of(program) == b"14 1"


def test_an_old_clang_gives_policy_1_and_says_why(tmp_path, capfd):
    hello = HERE.parents[2] / "samples/hello.c"
    assert occlum_cc("--compiler=clang", "-v", hello, "-o", tmp_path / "elf") == 0
    note = r"note: policy 1, because \S*hello.c: clang \d+ cannot leave %r15 free, as clang 23 can"
    assert re.search(note, capfd.readouterr().err)
    assert verify((tmp_path / "elf").read_bytes()).policy_version == 1


def test_an_old_clang_takes_policy_2_if_asked_and_if_it_leaves_r15_alone(tmp_path, capfd):
    def build(result):
        (tmp_path / "a.c").write_text(
            "#include <stdio.h>\nlong f(long a, long b, long c, long d)\n"
            f'{{ return puts("done") {result}; }} int main(void) {{ f(1, 1, 1, 1); }}\n'
        )
        flags = ["--compiler=clang", "--policy=2", "-O2"]
        return occlum_cc(*flags, tmp_path / "a.c", "-o", tmp_path / "elf")

    assert build("/ a") == 0
    assert verify((tmp_path / "elf").read_bytes()).policy_version == 2
    assert output_of(tmp_path / "elf") == b"done\n"
    assert build("/ a / b / c / d") == 1
    error = r"a.c:3: this uses %r15; it needs --policy=1, since clang \d+ cannot leave"
    assert re.search(error, capfd.readouterr().err)


@pytest.mark.parametrize("flags", [[], ["-g"]])
def test_an_error_in_inline_assembly_names_its_line(flags, tmp_path, capfd):
    def build(instruction):
        (tmp_path / "a.c").write_text(f'void f(void)\n{{\n__asm__("nop\\n{instruction}");\n}}\n')
        return occlum_cc("--compiler=clang", *flags, "-c", tmp_path / "a.c", "-o", tmp_path / "o")

    assert build("pause") == 0
    assert build("int $0x80") == 1
    assert "a.c:3: the sandbox policy forbids int" in capfd.readouterr().err


def test_a_convention_that_keeps_the_guards_registers_is_ignored_with_a_warning(tmp_path, capfd):
    (tmp_path / "a.c").write_text(
        "#if __has_attribute(preserve_most) || !__has_attribute(ms_abi)\n#error\n#endif\n"
        "__attribute__((__preserve_most__)) void f(void);\n"
    )
    assert occlum_cc("--compiler=clang", "-c", tmp_path / "a.c", "-o", tmp_path / "o") == 0
    assert re.search(r"a.c:4:.*'preserve_most_is_not_in_the_sandbox' ign", capfd.readouterr().err)


def test_debug_information_survives(tmp_path):
    (tmp_path / "a.c").write_text("\n\nint main(void) { return 0; }\n")
    for version in ("-gdwarf-4", "-gdwarf-5"):
        flags = ["--compiler=clang", version]
        program = compile_files([tmp_path / "a.c"], tmp_path / "elf", "gs", flags)
        symbols = subprocess.check_output(["nm", "--line-numbers", program], text=True)
        assert re.search(rf" main\t{re.escape(str(tmp_path))}/a.c:3\n", symbols)
