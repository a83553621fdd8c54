"""Duty 15, against approved but hostile programs: a child never reaches its parent's window."""

import signal

import pytest

from tests.loader.test_split_stack import (
    ARCH_PRCTL,
    AREA,
    CLONE,
    EXIT,
    MMAP,
    MUNMAP,
    RAISE,
    READ,
    RESTORER,
    SETITIMER,
    THREAD,
    WAIT4,
    WRITE,
    Running,
    aim,
    call,
    handle,
    run,
    words,
)

FORK, VFORK = 57, 58
CANNOT_RETURN = b"it was forked in a signal handler, and cannot return to the instruction"

# The child sets its own `is_child`. The parent waits for it, and prints `target` and the status.
IS_CHILD, TARGET, STATUS = "data+8(%rip)", "data+16(%rip)", "data+24"
FORK_IN_HANDLER = f"""
handler: cfi_label; mov %rdx,%r12{call(FORK)}test %eax,%eax; jz 8f
    {call(WAIT4, -1, STATUS, 0, 0)}{call(WRITE, 1, "data+16", 16)}{call(EXIT, 0)}ud2
8:  movq $1,{IS_CHILD}
    EDIT
    ret{RESTORER}"""
CHILD_EXITS = f"mov {TARGET},%r13{call(EXIT, '%r13')}ud2"


def outcome(snippet, edit=""):
    """What the parent's `target` holds once its child has ended, the child's status, the log."""
    result = run(snippet + FORK_IN_HANDLER.replace("EDIT", edit))
    assert result.returncode == 0, result.stderr
    return (*words(result.stdout), result.stderr)


def divide(before="", after=""):
    """Faults in the parent only, with the real address of `target` in a register."""
    return f"""{handle(signal.SIGFPE)}
    lea {TARGET},%r14; xor %edx,%edx; {before}
    divl {IS_CHILD}
    movq $7,(%r14); {CHILD_EXITS}; {after}"""


@pytest.mark.parametrize("before", ["", "mov $0xd1ff0000,%eax", "movabs $0xe8000000,%rax"])
def test_a_child_cannot_resume_a_fault_even_after_bytes_that_look_like_a_call(before):
    target, status, log = outcome(divide(before))
    assert (target, status) == (0, signal.SIGSEGV)
    assert CANNOT_RETURN in log


def test_the_same_context_resumes_where_there_was_no_fork():
    handler = f"\nhandler: cfi_label; movq $1,{IS_CHILD}; ret{RESTORER}"
    assert run(divide() + handler).returncode == 7


def test_a_child_cannot_resume_a_loop_that_a_timer_interrupted():
    snippet = f"""{handle(signal.SIGALRM)}
    movq $20000,data+88(%rip){call(SETITIMER, 0, "data+64", 0)}
    lea {TARGET},%r14
1:  mov {IS_CHILD},%rax; mov %rax,(%r14); test %rax,%rax; jz 1b
    {CHILD_EXITS}"""
    target, status, log = outcome(snippet)
    assert target == 0
    assert CANNOT_RETURN in log if status == signal.SIGSEGV else status == 1 << 8  # at the gate


def test_a_child_may_resume_at_a_label_with_its_own_stacks():
    """The parent's addresses are still in the registers, but prove nothing there."""
    landing = f"landing: cfi_label; movq $5,%gs:(%r14d); call 1f; {CHILD_EXITS}; 1: ret"
    edit = "lea landing(%rip),%eax; mov %rax,%gs:168(%r12d)"
    assert outcome(divide(after=landing), edit) == (0, 5 << 8, b"")


def test_an_edit_that_keeps_the_place_does_not_let_a_child_resume():
    target, status, log = outcome(divide(), "incq %gs:40(%r12d)")
    assert (target, status) == (0, signal.SIGSEGV)
    assert CANNOT_RETURN in log


@pytest.mark.parametrize("edit", ["", "incq %gs:48(%r12d)"])
def test_a_child_resumes_at_the_gates_return_with_its_own_stacks(edit):
    """There the verifier lets it store through %r15, and return through %rsp."""
    snippet = f"""{handle(signal.SIGUSR1)}
    call 1f; {CHILD_EXITS}
1:  {RAISE}
    mov %r15,%rax; sub %gs:0x10000,%rax; shr $32,%rax; jnz 2f
    mov %rsp,%rax; sub %gs:0x10008,%rax; shr $32,%rax; jnz 2f
    movq $3,{TARGET}
2:  ret"""
    assert outcome(snippet, edit) == (0, 3 << 8, b"")


# Ends the process with 1 unless each of the area's last 2,048 words is zero or in its own window.
CHECK_WORDS = f"""
    mov $-16384,%r13d
3:  mov %r13d,%ecx; control rcx,ecx; mov (%rcx),%rax; test %rax,%rax; jz 4f
    sub %gs:0x10000,%rax; shr $32,%rax; jz 4f{call(EXIT, 1)}ud2
4:  add $8,%r13d; jnz 3b"""


def test_no_child_gets_a_word_of_its_parents_while_other_threads_call_and_return():
    """The threads keep real addresses, and fill the control stack of the thread that forks."""
    spin = f"""{aim(-4096 % AREA)}
    lea {TARGET},%r14; call 5f; 5: call 6f; 6: lea {TARGET},%r14; incq (%r14); jmp 7b"""
    threads = "".join(
        f"{call(CLONE, THREAD, f'data+{at}', 0, 0, f'data+{at}', 0)}test %eax,%eax; jz 7f\n"
        for at in (1024, 2048)
    )
    snippet = f"""{threads}
    mov $300,%r12d
1:  {call(FORK)}test %eax,%eax; jz 2f{call(WAIT4, -1, STATUS, 0, 0)}
    cmpl $0,{STATUS}(%rip); jne 9f; dec %r12d; jnz 1b
9:  {call(EXIT, "%r12")}ud2
2:  mov {TARGET},%r12{CHECK_WORDS}
    sub {TARGET},%r12{call(EXIT, "%r12")}ud2
7:  {spin}"""
    result = run(snippet)
    assert (result.returncode, result.stderr) == (0, b"")


def test_each_child_has_its_own_window_base_page_and_control_words():
    """As the host sees them. The earlier children leave return sites deep in the area."""
    deep = 0x1234_5678
    snippet = f"""
    mov $6,%r12d; call 1f
site1: ud2
1:  {call(FORK)}test %eax,%eax; jz 2f{call(WAIT4, -1, 0, 0, 0)}dec %r12d; jmp 1b
2:  test %r12d,%r12d; jz 3f
    {aim(deep)}call 4f; 4: {aim(-8000 % AREA)}call 5f; 5: {call(EXIT, 0)}ud2
3:  mov %gs:0x10000,%rax; mov %rax,data(%rip); mov %gs:0x10008,%rax; mov %rax,data+8(%rip)
    {call(WRITE, 1, "data", 16)}{call(READ, 0, "data", 8)}ud2"""
    with Running(snippet) as running:
        parent = running.base, running.control
        base, running.control = words(running.process.stdout.read(16))
        assert len({*parent, base, running.control}) == 4
        assert running.mappings(base + 0x10000, base + 0x10010)[0][2] == "r--p"
        assert [m[2] for m in running.mappings(running.control, running.control + AREA)] == [
            "---p",
            "rw-p",
        ]
        held = running.control_words()
        assert running.symbols["site1"] - parent[0] + base in held
        assert held <= {site - parent[0] + base for site in running.sites}


def test_a_real_address_of_the_parent_is_no_pointer_in_the_child():
    snippet = f"""
    lea data(%rip),%r12{call(FORK)}test %eax,%eax; jz 1f
    {call(WAIT4, -1, STATUS, 0, 0)}movzbl data+25(%rip),%eax{call(EXIT, "%rax")}ud2
1:  sub %gs:0x10000,%r12{call(WRITE, 1, "%r12", 8)}neg %eax{call(EXIT, "%rax")}ud2"""
    result = run(snippet)
    assert (result.returncode, result.stdout) == (14, b"")


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        (call(ARCH_PRCTL, 0x1002, "data+1024"), 1),
        (call(ARCH_PRCTL, 0x1002, "data+2048"), 0),
        (call(CLONE, THREAD, "data+2048", 0, 0, "data+2048", 0), 11),
    ],
)
def test_a_vfork_child_cannot_pass_for_one_of_its_parents_threads(attempt, error):
    """The gate knows a thread by its FS base."""
    snippet = f"""
    {call(CLONE, THREAD, "data+1024", 0, 0, "data+1024", 0)}1: test %eax,%eax; jz 1b
    {call(VFORK)}test %eax,%eax; jz 2f
    {call(WAIT4, -1, STATUS, 0, 0)}movzbl data+25(%rip),%eax{call(EXIT, "%rax")}ud2
2:  {attempt}neg %eax{call(EXIT, "%rax")}ud2"""
    assert run(snippet).returncode == error


def test_a_process_with_no_memory_left_forks_a_child_that_maps_some():
    """It finds its lowest page, and unmaps all from there up in ever smaller steps."""
    snippet = f"""
    lea data(%rip),%r12d; and $-4096,%r12d
1:  sub $4096,%r12d{call(MUNMAP, "%r12", 4096)}test %eax,%eax; jz 1b
    add $4096,%r12d; mov $0x80000000,%r13d
2:  {call(MUNMAP, "%r12", "%r13")}test %eax,%eax; jnz 3f; add %r13,%r12
3:  shr %r13d; cmp $4096,%r13d; jae 2b
    {call(FORK)}test %eax,%eax; jz 4f
    {call(MMAP, 0, 4096, 3, 0x22, -1, 0)}mov %rax,%r12{call(WAIT4, -1, "%r12", 0, 0)}
    movzbl %gs:1(%r12d),%eax{call(EXIT, "%rax")}ud2
4:  sub $4096,%r12{call(MMAP, "%r12", 4096, 3, 0x22, -1, 0)}movb $7,%gs:(%eax){call(EXIT, 7)}ud2"""
    result = run(snippet)
    assert (result.returncode, result.stderr) == (7, b"")
