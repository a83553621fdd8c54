"""Makes room for the guard of a switch or a computed goto in LLVM's code.

LLVM cannot be told to leave a register free, and its jumps share tables. So each indirect jump of a
function is taken to reach any of its tables' cases, or to be a tail call. Where that leaves a guard
no room, every such jump parks what is in use, in places that a tail call ignores. The tables then
lead to blocks that fetch it. If there is no such place and no tail call, it goes past the red zone.

Needs: `Block.bias`.
Gives: in LLVM's own functions, the flags and enough of %r10 and %r11 are dead at an indirect jump.
"""

from occlum_verify.toolchain._analysis.liveness import RED_ZONE, live, move_stack, top_half_is_live
from occlum_verify.toolchain._ir.insn import (
    CALL,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    POP,
    PUSH,
    RETURN,
    Insn,
    make,
)
from occlum_verify.toolchain._ir.isa import AX, FLAGS, R10, R11, SP, mask
from occlum_verify.toolchain._ir.operands import (
    R8,
    R64,
    Destination,
    Immediate,
    Memory,
    Operand,
    Register,
    register,
)
from occlum_verify.toolchain._ir.unit import Block, Function, Program, Unit
from occlum_verify.toolchain._target import GS_2, MPX

_SCRATCH = mask(R10, R11)
_FLAGS = 16  # as a register's number

_Places = dict[int, Operand]  # where each register is parked


def run(program: Program) -> None:
    for unit in program.units:
        if unit.from_llvm:
            _park_all(unit, program)


def _park_all(unit: Unit, program: Program) -> None:
    renamed: dict[str, str] = {}
    pads: dict[Block, list[Block]] = {}
    for function in unit.functions:
        if function.goto_targets and not function.written:
            pads |= _park(function, program, renamed)
    if not pads:
        return

    def past_pad(block: Block, position: int) -> list[Insn]:
        insn = block.body[position]
        return [make(insn.op, Destination(renamed[insn.target]))]

    unit.blocks = [each for block in unit.blocks for each in (block, *pads.get(block, ()))]
    unit.replace(lambda insn: insn.target in renamed, past_pad)
    unit.find_entries()


def _park(
    function: Function, program: Program, renamed: dict[str, str]
) -> dict[Block, list[Block]]:
    """Returns the new blocks, by the one that they follow. Each takes the name of a case."""
    jumps = [block for block in function.blocks if block.last.kind == INDIRECT_JUMP]
    if not jumps:
        return {}
    wanted = _SCRATCH if program.target is MPX and not program.has_trampolines else _SCRATCH | FLAGS
    uses = {case: live(case, 0, wanted) for case in function.goto_targets}
    busy = 0
    for used in uses.values():
        busy |= used
    if not busy or all(_has_room(jump, busy, program) for jump in jumps):
        return {}
    parked = [each for each in (R10, R11) if busy & 1 << each] + [AX, _FLAGS] * bool(busy & FLAGS)
    places = dict(zip(parked, _spare_places(function), strict=False))
    room = 0
    if len(places) < len(parked):
        if program.target is GS_2 or not _stay_within(function, jumps):
            return {}
        room = RED_ZONE + 8 * len(parked)
        places = {each: Memory(SP, 8 * number) for number, each in enumerate(parked)}
    down, up = ([move_stack(-room)], [move_stack(room)]) if room else ([], [])
    for jump in jumps:
        jump.body[-1:-1] = [*down, *_save(places)]

    unit, pads = function.unit, []
    for case, used in uses.items():
        if used or room:
            pad = unit.named[case.name] = Block(function, jumps[0].section, case.line, case.name)
            case.name = renamed[pad.name] = f"{pad.name}.fetched"
            unit.named[case.name] = case
            pad.body = [*_fetch(places, used), *up, make("jmp", Destination(case.name))]
            pad.bias = case.bias
            pads.append(pad)
    function.blocks += pads
    return {jumps[0]: pads}


def _has_room(jump: Block, busy: int, program: Program) -> bool:
    operand = jump.last.operands[0]
    if busy & FLAGS or program.has_trampolines or not isinstance(operand, Register):
        return False
    spare = _SCRATCH & ~busy & ~(1 << operand.number)
    return bool(spare) and not (program.target is GS_2 and top_half_is_live(jump, operand.number))


def _spare_places(function: Function) -> list[Operand]:
    """The red zone, which LLVM uses only in a leaf, or else unused vector registers."""
    insns = {insn for block in function.blocks for insn in block.body}
    if any(insn.kind in (CALL, INDIRECT_CALL) for insn in insns) or not any(map(_may_sink, insns)):
        return [Memory(SP, offset) for offset in (-8, -16, -24, -32)]
    operands = {each for insn in insns for each in insn.operands}
    return [
        register(f"xmm{number}")
        for number in range(15, 7, -1)
        if operands.isdisjoint((register(f"xmm{number}"), register(f"ymm{number}")))
    ]


def _stay_within(leaf: Function, jumps: list[Block]) -> bool:
    """Whether each is through a register, and comes after the pushes and before the pops."""
    pushing = {each for each in leaf.blocks if any(insn.kind == PUSH for insn in each.body)}
    work = [
        each
        for each in leaf.blocks
        if any(insn.kind == POP or insn.op == "leave" for insn in each.body)
        or (each is leaf.blocks[0] and each not in pushing)
    ]
    frameless = set(work)
    while work:
        for each in leaf.unit.successors(work.pop())[0]:
            if each not in frameless and each not in pushing:
                frameless.add(each)
                work.append(each)
    return all(
        jump not in frameless and isinstance(jump.last.operands[0], Register) for jump in jumps
    )


def _may_sink(insn: Insn) -> bool:
    """Whether it may reach below %rsp, or make a pointer that does."""
    if insn.kind == RETURN or insn.stack_step is not None or not insn.reads & 1 << SP:
        return False
    memory = insn.memory
    if memory and insn.size and memory.index is None and R64[SP] not in insn.operands:
        return memory.offset is None or memory.offset < 0
    return True


def _save(places: _Places) -> list[Insn]:
    code = [make("movq", R64[each], place) for each, place in places.items() if each != _FLAGS]
    if _FLAGS in places:
        code += [make("lahf"), make("seto", R8[AX]), make("movq", R64[AX], places[_FLAGS])]
        code.append(make("movq", places[AX], R64[AX]))
    return code


def _fetch(places: _Places, used: int) -> list[Insn]:
    code = []
    if used & FLAGS:
        code = [make("movq", places[_FLAGS], R64[AX]), make("add", Immediate(127), R8[AX])]
        code.append(make("sahf"))
        used |= 1 << AX
    return code + [make("movq", places[n], R64[n]) for n in (AX, R10, R11) if used & 1 << n]
