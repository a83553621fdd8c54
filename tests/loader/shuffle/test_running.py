"""--shuffle, and what shuffling asks of the host."""

import errno
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.loader.shuffle.test_switches import CHILD_PASSED, FILLERS, OPEN, TARGET
from tests.loader.shuffle.written import (
    CHECK,
    FORK,
    PASS,
    RETURN_SITE,
    SHUFFLE,
    TRAP,
    Watched,
    in_copy,
    passes,
    piece,
    program,
    run,
    switches,
)
from tests.loader.test_split_stack import (
    EXIT_WITH_ERRNO,
    FIND_GATE,
    GETPID,
    KILL,
    READ,
    SPAWN,
    WAIT,
    WRITE,
    call,
)
from tests.support import elf, loader

HERE = Path(__file__).parent
EXECVE = 59
# It makes no call, so only a kick can stop it.
AWAITS_A_SWITCH = in_copy("target") + "1:" + in_copy("target", "r13") + "cmp %r12,%r13; je 1b\n"
MOVES = AWAITS_A_SWITCH + "call target" + TARGET


def plain(snippet=PASS):
    return loader.approve(elf.build(FIND_GATE + snippet, "gs2"))


@pytest.mark.parametrize("interval", ["10us", "500us", "2ms"])
def test_a_running_program_is_moved_and_each_switch_is_traced(interval):
    assert passes(MOVES, "--shuffle", interval) == b""
    result = run(AWAITS_A_SWITCH * 3 + MOVES, f"--shuffle={interval}", "--trace-shuffles")
    assert result.returncode == 7
    assert 3 <= switches(result.stderr) == result.stderr.count(b"\n")


@pytest.mark.parametrize("options", [[], ["--shuffle=86400s"]])
def test_nothing_moves_before_it_is_due(options):
    spin = "mov $20000000,%ecx; 1: dec %ecx; jnz 1b"
    same = in_copy("target") + spin + in_copy("target", "r13") + "cmp %r12,%r13" + CHECK
    passes(same + PASS + TARGET, "--trace-shuffles", *options)


@pytest.mark.parametrize(
    "text", ["", "50", "ms", "0s", "9us", "-1s", "+1s", "0.5s", "1 s", "1m", "86401s", f"{2**64}us"]
)
def test_a_bad_interval_is_explained(text):
    result = loader.run(Path(loader.trust()), options=["--shuffle", text])
    assert result.returncode == 125
    assert f"like 50ms, from 10us to 86400s, not {text}\n" in result.stderr.decode()


def test_the_interval_can_be_in_a_file(tmp_path):
    (tmp_path / "options.toml").write_text('shuffle = "1ms"\ntrace-shuffles = true')
    result = run(AWAITS_A_SWITCH + MOVES, "--config", tmp_path / "options.toml")
    assert (result.returncode, switches(result.stderr) > 0) == (7, True)


def test_older_abbreviations_still_mean_what_they_did():
    result = loader.run(plain(), options=["--s", "1M", "--tra", "--trac"])
    assert (result.returncode, b"exit_group(0x7)" in result.stderr) == (7, True)


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("gs2", "it has no table of pieces to shuffle: link it with occlum-cc --shuffle"),
        ("gs", "a program of policy 1 cannot be shuffled: build it with occlum-cc --policy=2"),
        ("mpx", "the mpx profile cannot be shuffled: build it with occlum-cc --profile=gs"),
    ],
)
def test_a_first_program_that_cannot_be_shuffled_is_an_error(profile, message):
    signed = loader.approve(elf.build("", profile))
    result = loader.run(signed, options=["--memory=1M", "--shuffle=1s"])
    assert (result.returncode, message in result.stderr.decode()) == (125, True)
    assert loader.run(signed, options=["--memory=1M"]).returncode == TRAP


def test_the_calls_in_a_program_with_no_table():
    result = loader.run(plain(call(1043) + EXIT_WITH_ERRNO), options=["--explain"])
    assert (result.returncode, b"no table of pieces" in result.stderr) == (errno.ENOTSUP, True)
    same = call(RETURN_SITE, "%rsp") + "lea site(%rip),%ecx; cmp %rax,%rcx" + CHECK
    assert loader.run(plain(f"call 1f; site: ud2; 1:{same}{PASS}")).returncode == 7
    old = FIND_GATE.replace("%r15", "%rsp") + call(RETURN_SITE, 0) + "cfi_label" + EXIT_WITH_ERRNO
    assert loader.run(loader.approve(elf.build(old + "cfi_label"))).returncode == errno.ENOTSUP


@pytest.mark.parametrize("how", [SPAWN, EXECVE], ids=["spawn", "exec"])
@pytest.mark.parametrize("child", ["shuffled", "plain"])
def test_the_interval_passes_to_each_program_that_has_a_table(how, child):
    signed = program(MOVES) if child == "shuffled" else plain()
    snippet = f"movl ${int.from_bytes(b'/c', 'little')},data(%rip)"
    snippet += "; lea data(%rip),%eax; mov %rax,data+16(%rip)" + call(
        how, "data", "data+16", 0, 0, 0, 0
    )
    passes(snippet + CHILD_PASSED + PASS, "--shuffle=1ms", f"--dir={signed}:/c:ro")


def test_a_fork_goes_on_moving():
    snippet = f"{call(FORK)}test %eax,%eax; jz 2f{CHILD_PASSED}\n2:{MOVES}"
    passes(snippet, "--shuffle=1ms")


def test_a_program_that_waits_is_left_alone_until_it_runs_again():
    with Watched(WAIT + AWAITS_A_SWITCH + MOVES, "--shuffle=100us") as watched:
        watched.hear()

        def wakings():
            tasks = Path(f"/proc/{watched.process.pid}/task").glob("*/status")
            return [re.findall(r"State:\s*(.)|ctxt_switches:(.*)", t.read_text()) for t in tasks]

        for _ in range(600):
            before = wakings()
            time.sleep(0.1)
            if before == wakings():
                break
        else:
            pytest.fail("the loader never came to rest")
        watched.answer()
        assert watched.process.wait() == 7


def test_a_stopped_process_goes_on_where_it_was():
    child = call(GETPID) + call(KILL, "%rax", int(signal.SIGSTOP)) + "call moves"
    parent = "mov %eax,%r14d" + call(61, -1, 0, os.WUNTRACED, 0) + AWAITS_A_SWITCH * 3
    parent += call(KILL, "%r14", int(signal.SIGCONT)) + CHILD_PASSED + PASS
    snippet = f"{call(FORK)}test %eax,%eax; jnz 2f{child}\n2:{parent}{piece('moves', MOVES)}"
    passes(snippet, "--shuffle=100us")


def test_the_map_shows_the_home_and_gives_no_layout_away():
    path = "".join(f"movb ${byte},data+{n}(%rip)\n" for n, byte in enumerate(b"/proc/self/maps"))
    snippet = path + call(OPEN, "data", 0) + call(READ, "%rax", "data+16", 4096) + "mov %rax,%r14"
    snippet += in_copy("target") + "mov %r12d,data+8(%rip); lea target(%rip),%eax"
    snippet += "; mov %eax,data+12(%rip); add $8,%r14" + call(WRITE, 1, "data+8", "%r14")
    output = passes(snippet + PASS + TARGET)
    copy, home = (int.from_bytes(output[at : at + 4], "little") for at in (0, 4))
    lines = re.findall(r"(?m)^(\w+)-(\w+) (....)", output[8:].decode())
    rights = [[r for a, b, r in lines if int(a, 16) <= at < int(b, 16)] for at in (copy, home)]
    assert rights == [[], ["r-xp"]]


def test_layouts_count_towards_the_total_memory_and_are_refunded():
    large = piece("large", ".skip 1<<20,0xcc")  # two homes of 1 MiB, and two copies of 2
    forks = f"mov $5,%r14d\n1:{call(FORK)}test %eax,%eax; js 7777f; jz 2f{CHILD_PASSED}"
    file = program(f"{forks}dec %r14d; jnz 1b\n2:{SHUFFLE * 2}{PASS}{large}", data=0x200000)
    statuses = [
        loader.run(file, options=[f"--total-memory={limit}M"]).returncode for limit in (5, 11, 15)
    ]
    assert statuses == [125, TRAP, 7]


def test_the_arena_shrinks_to_what_the_memory_leaves():
    passes(SHUFFLE * 5 + PASS, "--memory=4080M")
    result = run(PASS, f"--memory={(4086 << 20) + 0xBE000}")
    assert result.returncode == 125
    assert b"the room to shuffle it" in result.stderr


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    path = tmp_path_factory.mktemp("failing") / "moves.so"
    subprocess.run(["gcc", "-shared", "-fPIC", HERE / "failing_moves.c", "-o", path], check=True)
    return lambda first, last: {"LD_PRELOAD": str(path), "FIRST": str(first), "LAST": str(last)}


# The first layout takes two moves, and each switch four.
@pytest.mark.parametrize(
    ("moves", "status", "switched"),
    [((7, 7), 7, 4), ((8, 8), 7, 5), ((9, 9), 7, 4), ((10, 10), 7, 5), ((9, 10), TRAP, 1)],
    ids=["copy-in", "home-out", "home-in", "copy-out", "home-in-and-back"],
)
def test_a_move_that_the_host_refuses_leaves_a_whole_layout_or_none(
    failing, moves, status, switched
):
    once = f"cfi_label{call(1043)}test %eax,%eax; jz 1f; cmp $-{errno.ENOMEM},%eax{CHECK}1: ret"
    snippet = "mov $5,%r14d\n1: lea once(%rip),%eax; cfi_guard rax,eax; call *%rax; dec %r14d"
    snippet += f"; jnz 1b{PASS}{piece('once', once)}{FILLERS}"
    result = run(snippet, "--trace-shuffles", env=failing(*moves))
    assert (result.returncode, switches(result.stderr)) == (status, switched)


def test_a_timer_that_cannot_switch_says_so_once_and_keeps_trying(failing):
    result = run(AWAITS_A_SWITCH + MOVES, "--shuffle=5ms", env=failing(3, 6))
    assert (result.returncode, result.stderr.count(b"\n")) == (7, 1)
    assert b": it keeps its layout for now: the host refused memory" in result.stderr


def test_it_works_under_the_emulator_which_cannot_take_pages_back():
    command = loader.command(program(AWAITS_A_SWITCH * 3 + MOVES), options=["--shuffle=5ms"])
    assert subprocess.run([*loader.QEMU, *command], timeout=600).returncode == 7


def test_a_host_sets_the_interval_and_is_left_with_nothing(tmp_path):
    loader.loader()
    sources = [HERE / "host.c", loader.SOURCE / "libocclum-loader.a"]
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{loader.SOURCE}/include", "-o", tmp_path / "host"]
    subprocess.run(["gcc", *flags, *sources, "-lsodium", "-pthread"], check=True)
    subprocess.run([tmp_path / "host", loader.trust(), program(MOVES)], check=True, timeout=600)


@pytest.mark.slow
def test_occlum_run_links_for_shuffling_and_passes_the_interval_on(tmp_path):
    (tmp_path / "a.c").write_text("""
        int main(void) {
            const char *volatile label = (const char *)main;
            const volatile int *jump = (const int *)(label + 9), first = *jump;
            while (*jump == first) {}
            return 7;
        }""")
    command = [Path(sys.executable).with_name("occlum-run"), "--shuffle", "1ms", tmp_path / "a.c"]
    environment = os.environ | {"OCCLUM_LOAD": str(loader.loader())}
    assert subprocess.run(command, env=environment, timeout=600).returncode == 7
    command.remove("1ms")
    assert b"--shuffle needs an interval" in subprocess.run(command, capture_output=True).stderr
