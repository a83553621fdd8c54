"""The code of a routine that keeps the data stack in %rsp, as a real address, under policy 2.

The loader takes %rsp for the data stack while it is in the window, and otherwise %r15. So each
sequence makes the one right before it spoils the other, and a signal always finds a stack.
"""

from occlum_verify.toolchain._ir.directives import Note
from occlum_verify.toolchain._ir.guards import SKIP, TO_SKIP, WINDOW_BASE, in_window
from occlum_verify.toolchain._ir.insn import Insn, NeedsPolicy1, make
from occlum_verify.toolchain._ir.isa import AX, BP, CX, R10, R11, RIP, SP
from occlum_verify.toolchain._ir.operands import R8, R32, R64, Immediate, Memory, Register
from occlum_verify.toolchain._ir.split import CONTROL_BASE, DATA_STACK, SPILL


def _sequence(*parts: Insn | Note, reads: int = 0) -> Insn:
    sequence = make("nop").done_by(*parts)
    sequence.reads = reads
    return sequence


def _cut(register: int) -> Insn:
    return make("mov", R32[register], R32[register])


def enter(size: int) -> Insn:
    """From a label's state, with %rsp ending up `size` below the hole."""
    return _sequence(
        make("mov", R64[SP], Memory(DATA_STACK, -8)),  # the hole keeps the control pointer
        make("lea", Memory(DATA_STACK, -8 - size), R64[SP]),
        *[make("mov", R8[AX], Memory(SP))] * bool(size),  # shows the verifier where that is
        _cut(DATA_STACK),
    )


def _label_state(hole: Memory, above: int) -> list[Insn | Note]:
    """It traps if the word is no control pointer, as when the routine has switched stacks."""
    return [
        make("mov", hole, R64[DATA_STACK]),
        make("mov", R32[DATA_STACK], R32[R11]),
        make("and", Immediate(-8), R32[R11]),
        make("add", CONTROL_BASE, R64[R11]),
        make("cmp", R64[DATA_STACK], R64[R11]),
        *(make("je", TO_SKIP), make("ud2"), SKIP),
        make("lea", Memory(SP, above), R32[DATA_STACK]),
        make("add", WINDOW_BASE, R64[DATA_STACK]),
        make("mov", R64[R11], R64[SP]),
    ]


# With %rsp at the hole. A routine that has changed its caller's %r15 hands that over in %r10, and
# says so by a value in %r11 that no other code can have.
LEAVE = _sequence(*_label_state(in_window(SP), 8))
LEAVE_WITH_R15 = _sequence(
    make("mov", R64[DATA_STACK], R64[R10]), *LEAVE.code, make("lea", Memory(SP, 1), R64[R11])
)


class Places:
    """How far the hole is from a pointer, and the slot in which the routine saved %r15, if it has.

    Its caller has no value there, so during a call the routine's own %r15 can wait in that slot.
    """

    def __init__(self, pointer: int | Memory, hole: int, slot: int | None) -> None:
        self.pointer = pointer  # a register, or a word of the frame
        self.hole = hole
        self.slot = slot

    def reach(self, scratch: int) -> tuple[int, list[Insn]]:
        if isinstance(self.pointer, int):
            return self.pointer, []
        return scratch, [make("mov", self.pointer, R32[scratch])]


def before_call(places: Places) -> Insn:
    base, code = places.reach(R11)
    if places.slot is not None:
        code.append(make("mov", R64[DATA_STACK], in_window(base, places.slot)))
    return _sequence(
        make("mov", R64[R11], in_window(SP, -8)),
        *code,
        *_label_state(in_window(base, places.hole), 0),
        make("mov", Memory(DATA_STACK, -8), R64[R11]),
    )


def after_call(places: Places) -> Insn:
    """It fills the hole again, since a fork moves the control area."""
    base, code = places.reach(DATA_STACK)
    slot = None if places.slot is None else in_window(base, places.slot)
    return _sequence(
        make("sub", R64[SP], R64[R11]),
        make("cmp", Immediate(1 - 8), R64[R11]),
        make("mov", R64[SP], R64[R11]),
        make("mov", R64[DATA_STACK], R64[SP]),
        *code,
        make("mov", R64[R11], in_window(base, places.hole)),
        make("mov", slot, R64[DATA_STACK]) if slot else _cut(DATA_STACK),
        make("cmove", R64[R10], R64[DATA_STACK]),
    )


def while_moving(insn: Insn, spare: list[int], *, flags_live: bool) -> list[Insn]:
    """The instruction, made to keep %rsp a real address although every pointer is an offset."""
    if insn.op == "pushf":
        return [_push_flags(insn)]
    if not insn.writes & 1 << SP:
        return [insn]
    if insn.op == "leave":
        restore = while_moving(make("mov", R64[BP], R64[SP]), spare, flags_live=flags_live)
        return [*restore, make("pop", R64[BP])]
    memory = insn.memory
    others = [each for each in insn.operands if isinstance(each, Register) and each.number != SP]
    if R64[SP] in insn.operands:
        if insn.op in ("add", "sub", "and") or (insn.op == "lea" and memory and memory.base == SP):
            return [insn]
        if insn.op == "mov" and memory and spare:
            load = insn.with_operand(R64[SP], R64[spare[0]])
            rest = while_moving(
                make("mov", R64[spare[0]], R64[SP]), spare[1:], flags_live=flags_live
            )
            return [load, *rest]
        if insn.op in ("mov", "xchg") and others and others[0].width:
            return [_with_base(insn, others[0].number, spare, flags_live)]
        if insn.op == "lea" and memory and memory.base not in (RIP, memory.index):
            if memory.base is not None:
                return [_with_base(insn, memory.base, spare, flags_live)]
    raise NeedsPolicy1("this may switch stacks")


def _with_base(insn: Insn, register: int, spare: list[int], flags_live: bool) -> Insn:
    """Runs it with the window's base added to the register."""
    if not flags_live:
        add, undo = (make(op, WINDOW_BASE, R64[register]) for op in ("add", "sub"))
        return _sequence(add, insn, undo, reads=insn.reads)
    if not spare:
        raise NeedsPolicy1("the flags, %r10 and %r11 are in use while this sets the stack pointer")
    base, add = R64[spare[0]], make("lea", Memory(register, 0, spare[0]), R64[register])
    undo = make("lea", Memory(register, 1, spare[0]), R64[register])
    clear = make("mov", Immediate(0), R32[spare[0]])
    steps = make("mov", WINDOW_BASE, base), add, insn, make("not", base), undo, clear
    return _sequence(*steps, reads=insn.reads)


def _push_flags(insn: Insn) -> Insn:
    """The verifier must see where %rsp is, and the flags must not change meanwhile."""
    return _sequence(
        make("mov", R64[AX], in_window(SP, SPILL - 8)),
        make("mov", R64[CX], in_window(SP, SPILL - 16)),
        make("mov", R32[SP], R32[AX]),
        make("mov", WINDOW_BASE, R64[CX]),
        make("lea", Memory(CX, 0, AX), R64[SP]),
        insn,
        make("mov", in_window(SP, SPILL), R64[AX]),
        make("mov", in_window(SP, SPILL - 8), R64[CX]),
        reads=insn.reads,
    )
