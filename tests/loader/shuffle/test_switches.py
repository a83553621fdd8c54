"""Duty 18, against approved programs that switch at the worst moments."""

import errno
import signal

import pytest

from tests.loader.shuffle.written import (
    CHECK,
    FORK,
    LOAD_MODULE,
    MPROTECT,
    PASS,
    RETURN_SITE,
    SHUFFLE,
    TRAP,
    UNLOAD_MODULE,
    VFORK,
    Watched,
    build,
    ends_with_a_call,
    in_copy,
    passes,
    piece,
    program,
    run,
    switches,
)
from tests.loader.test_split_stack import (
    CLONE,
    EXIT,
    EXIT_WITH_ERRNO,
    FAULT,
    MMAP,
    MUNMAP,
    PIPE,
    RAISE,
    READ,
    RESTORER,
    RIP,
    THREAD,
    WAIT,
    WAIT4,
    WRITE,
    YIELD,
    aim,
    call,
    edit,
    handle,
    offset,
    words,
)
from tests.support import elf, loader

OPEN, MREMAP, MADVISE = 2, 25, 28
RETURNS = piece("back", RESTORER)
# Pieces that only take up room, so that no two layouts put the others at the same distances.
FILLERS = "".join(piece(f"filler{n}", f".skip {17 * n + 1},0xcc") for n in range(12))
TARGET = piece("target", "cfi_label" + PASS)
CHILD_PASSED = call(WAIT4, -1, "data+96", 0, 0) + "cmpl $7<<8,data+96(%rip)" + CHECK


def tell(register):
    return f"\nmov {register},data(%rip)" + call(WRITE, 1, "data", 8)


# ---- Layouts


def test_each_start_and_each_switch_gives_a_new_order_and_place():
    names = [f"f{n}" for n in range(8)]
    snippet = "mov $10,%r13d\n1:" + "".join(in_copy(name) + tell("%r12") for name in names)
    snippet += f"lea f0(%rip),%eax{tell('%rax')}{SHUFFLE}dec %r13d; jnz 1b{PASS}"
    snippet += "".join(piece(name, "cfi_label; ret; .skip 4") for name in names)
    told = words(passes(snippet) + passes(snippet))
    layouts = [[at - told[i + 8] for at in told[i : i + 8]] for i in range(0, len(told), 9)]
    assert len({tuple(sorted(range(8), key=each.__getitem__)) for each in layouts}) >= 18
    assert len({min(each) >> 12 for each in layouts}) >= 18
    assert len(set(told[8:90:9])) == 1, "a pointer to a function never changes"


def test_the_window_holds_what_the_policy_says_and_nothing_piles_up():
    snippet = "1: call f; jmp 1b" + piece("f", "cfi_label" + WAIT + SHUFFLE + "ret")
    with Watched(snippet) as watched:
        places, counts = [], []
        for _ in range(30):
            watched.hear()
            before = watched.look()
            assert before
            assert all(map(ends_with_a_call, before))
            copy = watched.arena()
            assert len(copy) == 1
            assert copy not in places[-1:]
            places.append(copy)
            counts.append(sum(b - a for a, b, _ in watched.mappings()))
            watched.answer()
        assert len(set(counts[5:])) == 1


@pytest.mark.parametrize(("between", "status"), [("", 7), (SHUFFLE, FAULT)], ids=["kept", "gone"])
def test_the_old_copy_is_gone_after_a_switch(between, status):
    snippet = in_copy("target") + between + "cmpl $0x00841f0f,%gs:(%r12d)" + CHECK + PASS + TARGET
    assert run(snippet).returncode == status


@pytest.mark.parametrize(("how", "status"), [("lea target(%rip),%r12d", 7), ("", TRAP)])
def test_no_jump_enters_the_copy(how, status):
    snippet = in_copy("target") + how + "\ncfi_guard r12,r12d; jmp *%r12" + TARGET
    assert run(snippet).returncode == status


@pytest.mark.parametrize("switch", ["", SHUFFLE, SHUFFLE * 2], ids=["first", "second", "reused"])
@pytest.mark.parametrize(
    "place", [in_copy("target"), "lea target(%rip),%r12d"], ids=["copy", "home"]
)
def test_no_store_or_call_changes_the_code(place, switch):
    attempts = [
        call(MPROTECT, "%r13", 4096, 3),
        call(MUNMAP, "%r13", 4096),
        call(MMAP, "%r13", 4096, 3, 0x32, -1, 0),
        call(MADVISE, "%r13", 4096, 4),
        call(MREMAP, "%r13", 4096, 8192, 1),
        call(READ, 0, "%r12", 1),
    ]
    snippet = switch + place + "\nmov %r12d,%r13d; and $-4096,%r13d"
    snippet += "".join(f"{attempt}test %rax,%rax; jns 7777f" for attempt in attempts)
    result = run(f"{snippet}\nmovb $0,%gs:(%r12d){PASS}{TARGET}", input=b"!")
    assert result.returncode == FAULT
    assert result.stderr.endswith(b"(the code)\n")


@pytest.mark.parametrize("flags", [0x22, 0x32, 0x100022], ids=["hint", "fixed", "no-replace"])
def test_no_data_is_mapped_where_a_copy_was(flags):
    """A label could be forged there, for a thread to jump to once a later copy has come."""
    snippet = in_copy("target") + "and $-4096,%r12d" + SHUFFLE
    snippet += call(MMAP, "%r12", 4096, 3, flags, -1, 0) + "cmp %rax,%r12; je 7777f"
    passes(snippet + PASS + TARGET)


def far(distance):
    """Takes the same address before and after many switches."""
    lea = f"lea _start+{distance}(%rip)"
    return (
        f"{lea},%r12; mov $50,%r13d\n1:{SHUFFLE}{lea},%rax; cmp %rax,%r12{CHECK}dec %r13d; jnz 1b"
    )


def test_a_layout_in_which_a_field_overflows_is_drawn_again():
    passes(far(0x7800_0000) + PASS)  # half of the arena is out of its reach


def test_a_program_that_has_no_layout_does_not_start():
    result = run(far(0x7FFF_FFF0) + PASS)
    assert result.returncode == 125
    assert b"no layout was found in which each of its 32-bit fields reaches" in result.stderr


def test_a_signed_but_malformed_table_is_refused():
    image = elf.Image.of(elf.LABEL + elf.UD2 * 3, "gs2")
    table = image.add_pieces(elf.piece_table([0]))
    assert loader.run(loader.sign(bytes(image))).returncode == TRAP
    table.content = elf.piece_table([0], [0x7000_0000])
    result = loader.run(loader.sign(bytes(image)))
    assert (result.returncode, result.stderr[-33:]) == (126, b"its table of pieces is malformed\n")


def test_the_table_in_the_programs_memory_counts_for_nothing():
    spoil = "lea data+0x2000(%rip),%r12d" + call(MPROTECT, "%r12", 4096, 3)
    spoil += f"cmpl $1,%gs:(%r12d){CHECK}movq $-1,%gs:4(%r12d); movq $-1,%gs:16(%r12d)"
    passes(spoil + SHUFFLE * 3 + "call target" + TARGET)


# ---- Control words


def test_dead_words_all_over_the_area_move_with_their_pieces():
    """Each call leaves by a jump. Long after, a `ret` from its word must come back to it."""
    places = [8, 0x1000, 0x7FFF_FFF8, 0xFFFF_FFF8]
    snippet = "{disp32} jmp leave0" + FILLERS
    for n, place in enumerate(places):
        then = f"{aim(places[n + 1] - 8)}ret" if n < 3 else PASS
        snippet += piece(f"leave{n}", f"{aim(place)}call leave{n + 1}; cmp ${n},%r12d{CHECK}")
        snippet += f"inc %r12d{then}"
    passes(snippet + piece("leave4", aim(0x9000) + SHUFFLE * 5 + aim(0) + "xor %r12d,%r12d; ret"))


def test_a_deep_stack_comes_back_through_switches():
    down = f"dec %r12d; jz 1f; call odd; inc %r13d; ret\n1:{SHUFFLE * 3}ret"
    snippet = f"mov $5000,%r12d; call even; cmp $4999*3,%r13d{CHECK}{PASS}"
    passes(snippet + piece("even", down) + FILLERS + piece("odd", "call even; add $2,%r13d; ret"))


def test_return_site_gives_the_home_address():
    check = call(RETURN_SITE, "%rsp") + "lea site(%rip),%ecx; cmp %rax,%rcx" + CHECK
    empty = "".join(call(RETURN_SITE, at) + "test %rax,%rax" + CHECK for at in (0x5000, -0x2000))
    passes(f"call f; site:{empty}{PASS}" + piece("f", check + SHUFFLE + check + "ret"))


def test_a_thread_waits_in_the_gate_across_switches():
    snippet = call(PIPE, "data+32") + call(CLONE, THREAD, "data+0x2000", 0, 0, "data", 0)
    snippet += "test %eax,%eax; jnz 1f; call sleeper" + PASS
    snippet += f"1: cmpb $1,data+48(%rip); jne 1b{SHUFFLE * 10}mov data+36(%rip),%ebp"
    snippet += call(WRITE, "%rbp", "data", 1) + call(34) + FILLERS
    sleeper = "mov data+32(%rip),%ebp; movb $1,data+48(%rip)" + call(READ, "%rbp", "data", 1)
    passes(snippet + piece("sleeper", f"{sleeper}cmp $1,%rax{CHECK}ret"))


# ---- Signals


def test_an_interrupted_instruction_is_resumed_after_switches_in_its_handler():
    snippet = handle(signal.SIGSEGV) + call(MMAP, 0, 4096, 0, 0x22, -1, 0)
    snippet += f"mov %eax,%r12d; call store; cmp $3,%r13d{CHECK}{PASS}{FILLERS}"
    snippet += piece("store", "inc %r13d; here: incl %gs:(%r12d); add $2,%r13d; ret")
    shown = f"lea here(%rip),%eax; cmp %rax,%gs:{8 * RIP}(%edx){CHECK}"
    handler = f"cfi_label; {shown}{SHUFFLE * 3}{call(MPROTECT, '%r12', 4096, 3)}ret"
    passes(snippet + piece("handler", handler) + RETURNS)


@pytest.mark.parametrize(("number", "fault"), [(signal.SIGILL, "ud2"), (signal.SIGFPE, "div %r12")])
def test_a_fault_is_shown_and_reported_at_home(number, fault):
    faulty = f"call f{PASS}" + piece("f", f"nop; here: {fault}; ret")
    handler = f"cfi_label; lea here(%rip),%eax; cmp %rax,%gs:16(%esi){CHECK}{PASS}"
    passes(handle(number) + faulty + piece("handler", handler) + RETURNS)
    file, symbols = build(faulty)
    errors = loader.run(loader.approve(file)).stderr.decode()
    assert f"at program address {symbols['here']:#x}:" in errors


@pytest.mark.parametrize(
    ("rip", "status"),
    [
        (offset("target"), 7),
        (offset("target+8"), FAULT),
        (in_copy("target") + "mov %r12", FAULT),
        (in_copy("target") + "lea 8(%r12)", FAULT),
    ],
    ids=["label", "stub", "copy", "past-the-copy"],
)
def test_an_edited_context_resumes_only_at_a_home_label(rip, status):
    handler = f"cfi_label; mov %rdx,%rbp{SHUFFLE}mov %rbp,%rdx{edit(RIP, rip)}ret"
    snippet = handle(signal.SIGUSR1) + RAISE + "ud2" + piece("handler", handler) + TARGET + RETURNS
    result = run(snippet)
    assert result.returncode == status
    assert status == 7 or b"to resume at what is not a label" in result.stderr


def test_a_handler_in_the_copy_is_not_entered():
    snippet = handle(signal.SIGUSR1, "target") + "{}" + RAISE + "ud2" + TARGET + RETURNS
    passes(snippet.format(""))
    again = in_copy("target") + "mov %r12,data+256(%rip)" + call(13, 10, "data+256", 0, 8)
    assert run(snippet.format(again)).stderr.endswith(b"its signal handler is not a label\n")


# ---- Forks, modules and the vault


def test_a_fork_has_a_layout_of_its_own_and_its_parents_way_back():
    show = in_copy("target") + tell("%r12")
    forks = f"{SHUFFLE}{call(FORK)}mov %eax,%r13d{show}ret"
    snippet = f"mov $8,%r14d\n1: call forks; test %r13d,%r13d; jnz 2f{SHUFFLE}call target"
    snippet += f"\n2:{CHILD_PASSED}dec %r14d; jnz 1b{PASS}{FILLERS}{piece('forks', forks)}{TARGET}"
    assert len(set(words(passes(snippet)))) >= 15


def test_the_child_of_a_vfork_switches_and_overwrites_its_parents_way_back():
    snippet = f"call lends; test %eax,%eax; jnz 1f; call switches{PASS}\n1:{CHILD_PASSED}{PASS}"
    snippet += piece("lends", call(VFORK) + "ret") + piece("switches", SHUFFLE * 3 + "ret")
    passes(snippet + FILLERS)


def test_a_module_stays_while_its_caller_and_its_callee_move(tmp_path):
    module = "cfi_guard r12,r12d; call *%r12; inc %r14d; ret"
    loader.approve(elf.build(module, "gs2"), tmp_path / "m")
    snippet = f"movl ${int.from_bytes(b'/d/m', 'little')},data+16(%rip)" + call(OPEN, "data+16", 0)
    snippet += call(LOAD_MODULE, "%rax", "data+0x1000") + "test %rax,%rax" + CHECK
    enter = "lea callee(%rip),%r12d; mov data+0x1008(%rip),%rax; cfi_guard rax,eax; call *%rax\n"
    snippet += f"{enter}cmp $1,%r14d{CHECK}test %r13d,%r13d; jnz 1f{PASS}\n1:{CHILD_PASSED}"
    snippet += "mov data+0x1008(%rip),%rax" + call(UNLOAD_MODULE, "%rax") + "test %rax,%rax" + CHECK
    site = call(RETURN_SITE, "%rsp") + "sub data+0x1008(%rip),%rax; cmp $64,%rax; jae 7777f"
    callee = f"cfi_label{SHUFFLE}{call(FORK)}mov %eax,%r13d{SHUFFLE}{site}; ret"
    passes(snippet + SHUFFLE + PASS + piece("callee", callee) + FILLERS, f"--dir={tmp_path}:/d:ro")


def test_a_program_can_have_both_a_vault_and_pieces():
    snippet = call(1030, 0, 4096, 0) + "mov %eax,%r12d; vault rax,eax; movq $7,(%rax)" + SHUFFLE
    snippet += "vault r12,r12d; mov (%r12),%r12" + call(EXIT, "%r12")
    assert loader.run(program(snippet, "vault")).returncode == 7


# ---- What a program can make it cost


def test_threads_that_wait_their_turn_do_not_switch_once_the_process_has_ended():
    """A fault's report marks the end. Each switch that follows it would delay a SIGKILL as well."""
    snippet = "mov $100,%r14d\n1: lea data(%rip),%r12d; add %r14d,%r12d"
    snippet += call(CLONE, THREAD, "data+0x2000", 0, 0, "%r12", 0) + "test %eax,%eax; js 7777f"
    snippet += "; jz 2f; dec %r14d; jnz 1b; movb $1,data+256(%rip)"
    snippet += f"\n3:{call(YIELD)}cmpl $100,data+260(%rip); jb 3b; ud2"
    snippet += f"\n2:{call(YIELD)}cmpb $1,data+256(%rip); jne 2b"
    snippet += f"\n4: lock incl data+260(%rip){call(1043)}jmp 4b"
    file = program(snippet + piece("large", ".skip 1<<20,0xcc"), data=0x200000)
    result = loader.run(file, options=["--trace-shuffles"], timeout=120)
    _, report, after = result.stderr.partition(b"SIGILL at")
    assert (result.returncode, report) == (TRAP, b"SIGILL at")
    assert switches(after) < 25


@pytest.mark.parametrize(("memory", "error"), [("1M", errno.ENOMEM), ("2M", 0)])
def test_a_modules_table_is_charged_for_as_long_as_the_loader_keeps_it(tmp_path, memory, error):
    """The file takes 320 KiB, its data 256 more, and the loader's form of the table 576."""
    image = elf.Image.of((elf.LABEL + elf.UD2).ljust(1 << 16, b"\xcc"), "gs2")
    image.add_pieces(elf.piece_table([0, *range(16, 1 << 16)]))
    loader.approve(bytes(image), tmp_path / "m")
    snippet = f"movl ${int.from_bytes(b'/d/m', 'little')},data+16(%rip)" + call(OPEN, "data+16", 0)
    snippet += call(LOAD_MODULE, "%rax", "data+0x1000") + EXIT_WITH_ERRNO
    assert run(snippet, f"--memory={memory}", f"--dir={tmp_path}:/d:ro").returncode == error
