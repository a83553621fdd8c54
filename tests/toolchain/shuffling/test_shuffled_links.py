"""What occlum-cc --shuffle writes, and what it refuses."""

import struct
import subprocess

import pytest

from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._source import LABEL_BYTES
from tests.assurance.layouts.relaid import Original
from tests.support.toolchain import approved, compile_c, compile_files, occlum_cc

# Tiny functions side by side, tail calls among them, and three whose addresses nothing takes.
# And sections that the linker script does not name, which must stay out of the table's way.
PROGRAM = """
#define APART __attribute__((noipa))
APART void empty(void) {}
APART static int near(int n) { return n + 1; }
APART int tail(int n) { return near(n); }
APART int aliased(int n) { return n ? tail(n) : 7; }
APART __attribute__((weak)) int replaceable(void) { return 3; }
APART static int by_alias(void) { return 4; }
int second_name(int) __attribute__((alias("aliased")));
int taken(void) __attribute__((alias("by_alias")));
__attribute__((section("own_constants"))) const int constant = 1;
__attribute__((section("own_variables"))) int _end = 2;
__attribute__((section(".noinit"))) char unset[10000];
void *volatile pointers[] = {empty, tail, taken};
int main(int n) { return second_name(n) + replaceable() + !pointers[0]; }
"""
BY_HAND = """
.macro function name
.globl \\name
.type \\name,@function
\\name:
.endm
function _start
    nopl 0x4d4c434f(%rbx,%rbx,1)
    call falls
    call short
    call long
    ud2
function falls
    nop
function fallen_into
    ret
function short
    jmp reached
function between
    ret
function reached
    ret
function long
    {disp32} jmp reached
function tiny
    nopl 0x4d4c434f(%rbx,%rbx,1)
    .fill ROOM,1,0xc3
"""


def functions(path) -> dict[str, int]:
    rows = map(str.split, subprocess.check_output(["readelf", "-sW", path], text=True).splitlines())
    return {row[-1]: int(row[1], 16) for row in rows if row[3:4] == ["FUNC"]}


def starts(path) -> list[int]:
    table = Elf(path.read_bytes()).section(".occlum.pieces")
    return list(struct.unpack_from(f"<{struct.unpack_from('<I', table, 4)[0]}I", table, 12))


def labelled(path) -> set[str]:
    code = Elf(path.read_bytes()).section(".text")
    return {name for name, at in functions(path).items() if code.startswith(LABEL_BYTES, at)}


@pytest.fixture(scope="module")
def unit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shuffled")
    (folder / "a.c").write_text(PROGRAM)
    assert occlum_cc("-O2", "-w", "-c", folder / "a.c", "-o", folder / "a.o") == 0
    return folder / "a.o"


@pytest.fixture(scope="module")
def linked(unit):
    return compile_files([unit], unit.with_name("linked"), flags=["--shuffle"])


def test_each_function_is_a_piece(linked):
    assert starts(linked) == sorted({0, *functions(linked).values()})
    assert Original(linked.read_bytes()).fault(1) == ""


def test_only_what_a_pointer_may_name_keeps_a_label(linked):
    own = {"empty", "near", "tail", "aliased", "replaceable", "by_alias", "main"}
    assert labelled(linked) & own == {"empty", "tail", "by_alias", "main"}
    assert not labelled(linked) & {"exit", "_Exit", "memcpy"}


def test_the_note_asks_for_pieces_and_for_any_vault(unit, linked, tmp_path):
    checked = compile_files([unit], tmp_path / "out", flags=["--shuffle", "--check-calls"])
    notes = [Elf(approved(each).read_bytes()).section(".note.occlum") for each in (linked, checked)]
    assert [struct.unpack("<3I", each[20:]) for each in notes] == [(2, 2, 2), (2, 2, 3)]


def test_compiling_is_not_changed(unit, tmp_path):
    source = unit.with_suffix(".c")
    assert occlum_cc("--shuffle", "-O2", "-w", "-c", source, "-o", tmp_path / "a.o") == 0
    assert (tmp_path / "a.o").read_bytes() == unit.read_bytes()


def test_stripping_keeps_the_table(unit, linked, tmp_path):
    subprocess.run(["strip", linked, "-o", tmp_path / "after"], check=True)
    compile_files([unit], tmp_path / "during", flags=["--shuffle", "-s", "-Wl,-x"])
    for path in (tmp_path / "after", tmp_path / "during"):
        assert functions(path) == {}
        assert starts(approved(path)) == starts(linked)


@pytest.mark.parametrize(
    "how", ["wrap", *(pytest.param(each, marks=pytest.mark.slow) for each in ("joined", "thin"))]
)
def test_a_link_that_cannot_be_seen_whole_keeps_more_labels(how, unit, tmp_path):
    inputs = [unit, "-Wl,--wrap=absent"]
    if how == "joined":
        (tmp_path / "b.c").write_text("void other(void) {}\n")
        inputs = [tmp_path / "joined.o"]
        assert occlum_cc("--shuffle", "-r", unit, tmp_path / "b.c", "-o", inputs[0]) == 0
    elif how == "thin":
        inputs = [f"-L{tmp_path}", "-lthin"]
        subprocess.run(["ar", "rcsT", tmp_path / "libthin.a", unit], check=True)
    path = approved(compile_files(inputs, tmp_path / "out", flags=["--shuffle"]))
    assert starts(path) == sorted({0, *functions(path).values()})
    assert {"aliased", "exit"} <= labelled(path)


def by_hand(folder, room):
    (folder / "a.s").write_text(BY_HAND.replace("ROOM", str(room)))
    return occlum_cc("--shuffle", "--no-rewrite", "-nostdlib", folder / "a.s", "-o", folder / "out")


def test_functions_by_hand_are_joined_only_where_they_must_be(tmp_path):
    assert by_hand(tmp_path, 5) == 0
    path = approved(tmp_path / "out")
    apart = {name for name, at in functions(path).items() if at in starts(path)}
    assert apart == {"_start", "falls", "short", "long", "tiny"}


@pytest.mark.slow
def test_libc_is_rewritten_for_a_program_that_is_not(tmp_path):
    text = ".globl main\nmain: nopl 0x4d4c434f(%rbx,%rbx,1); mov $0,%eax; jmp exit\n"
    (tmp_path / "a.s").write_text(text)
    flags = ["--shuffle", "--no-rewrite"]
    path = approved(compile_files([tmp_path / "a.s"], tmp_path / "out", flags=flags))
    assert starts(path) == sorted({0, *functions(path).values()})


def test_a_label_by_hand_with_no_room_is_named(tmp_path, capfd):
    assert by_hand(tmp_path, 4) == 1 and not (tmp_path / "out").exists()
    assert "tiny is sandboxed by hand, and --shuffle needs 5 bytes" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("--profile=mpx", "--shuffle needs policy 2 of the gs profile"),
        ("--policy=1", "--shuffle needs policy 2 of the gs profile"),
        ("--shuffle=50ms", "give the interval to occlum-load"),
        ("-shared", "--shuffle cannot go with -shared"),
    ],
)
def test_what_cannot_be_shuffled_is_refused(option, reason, unit, tmp_path, capfd):
    assert occlum_cc("--shuffle", option, unit, "-o", tmp_path / "out") == 1
    assert reason in capfd.readouterr().err and not (tmp_path / "out").exists()


def test_code_that_needs_policy_1_is_named(tmp_path, capfd):
    (tmp_path / "a.s").write_text(".globl main\nmain:\nmov (%rsp),%rax\nret\n")
    assert occlum_cc("--shuffle", tmp_path / "a.s", "-o", tmp_path / "out") == 1
    assert "a.s:3: this reads or changes a return address" in capfd.readouterr().err


def test_a_frame_pointer_costs_no_system_call_unless_frames_are_walked(tmp_path):
    calls = {}
    for value in ("0", "__builtin_frame_address(0)"):
        text = f"int main(void) {{ return (long){value}; }}\n"
        path = approved(compile_c(text, tmp_path, flags=["-O0", "--shuffle"]))
        listing = subprocess.check_output(["objdump", "--disassemble=main", path], text=True)
        calls[value] = listing.count("<__occlum_find_return_site>")
    assert list(calls.values()) == [0, 1]


@pytest.mark.slow
def test_an_object_that_was_changed_is_named(unit, tmp_path, capfd):
    subprocess.run(["objcopy", "--redefine-sym=tail=new", unit, tmp_path / "b.o"], check=True)
    assert occlum_cc("--shuffle", "-Wl,--wrap=absent", tmp_path / "b.o", "-o", tmp_path / "out")
    assert "b.o was changed after it was compiled" in capfd.readouterr().err
