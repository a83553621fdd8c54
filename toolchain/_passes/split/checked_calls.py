"""For --check-calls: lets an indirect call reach only the functions whose address is taken.

Needs: the whole program, each indirect call or jump through a register, and no guard of one yet.
Gives: each such call and tail call is a sequence that goes by way of libc's checked_call.s. Each
file lists the functions that it takes, and the program starts by putting them in the vault.
"""

from occlum_verify.toolchain._analysis.routines import may_follow_use
from occlum_verify.toolchain._ir.directives import Directive
from occlum_verify.toolchain._ir.insn import INDIRECT_CALL, INDIRECT_JUMP, Insn, Unsupported, make
from occlum_verify.toolchain._ir.isa import R10, R11
from occlum_verify.toolchain._ir.operands import R32, Destination, Register
from occlum_verify.toolchain._ir.split import CHECKED_CALL, CHECKED_START, CONTROL_BASE
from occlum_verify.toolchain._ir.unit import Block, Function, Program, Unit


def run(program: Program) -> None:
    if not program.checks_calls:
        return
    public = {name for unit in program.units for name in unit.globals if _is_function(unit, name)}
    data = {name for unit in program.units for name in unit.globals & unit.data_sizes.keys()}
    # Of code that is sandboxed by hand, less the marks that the link defines for it.
    unseen = {name for name in program.exported or () if not name.startswith("__occlum_")} - data
    for unit in program.units:
        if unit.has_trampolines:
            error = Unsupported("--check-calls cannot allow the address of a nested function")
            error.where = unit.locate(0, "")
            raise error
        _list_targets(unit, public | (unseen - unit.weak))
        unit.replace(lambda insn: insn.kind in (INDIRECT_CALL, INDIRECT_JUMP), _checked)
        if "__occlum_start" in unit.named:
            unit.replace(lambda insn: insn.target == "__libc_start_main", _start)


def _meant(unit: Unit, name: str) -> str:
    for _ in unit.alias_of:
        if name not in unit.alias_of:
            break
        name = unit.alias_of[name]
    return name


def _is_function(unit: Unit, name: str) -> bool:
    """In code written by hand, any label may be called."""
    block = unit.named.get(name) or unit.named.get(_meant(unit, name))
    return block is not None and (block.name == block.function.name or block.function.written)


def _list_targets(unit: Unit, elsewhere: set[str]) -> None:
    taken = unit.pointed_to.union(*[insn.symbols for insn in unit.instructions()])
    unit.tail += [Directive(".section", ".occlum.targets", '"a"'), Directive(".balign", 4)]
    for name in sorted(taken):
        meant = _meant(unit, name)
        if _is_function(unit, name) or (meant in elsewhere and meant not in unit.data_sizes):
            unit.tail.append(Directive(".long", f"({name})-."))


def _checked(block: Block, position: int) -> list[Insn]:
    insn, function = block.body[position], block.function
    if block.may_jump_within(position) or (insn.kind == INDIRECT_JUMP and _unwinds(function)):
        return [insn]
    if may_follow_use(block, R10) if function.written else function.unit.has_static_chain_calls:
        raise Unsupported("--check-calls needs %r10 at an indirect call, and it may be in use")
    target = insn.operands[0]
    assert isinstance(target, Register)
    copy = make("mov", R32[target.number], R32[R11])
    return [insn.done_by(copy, make(insn.op, Destination(CHECKED_CALL)))]


def _unwinds(function: Function) -> bool:
    """Whether it has a non-local goto, which jumps to the middle of another function."""
    return any(
        isinstance(part, Insn) and part.memory == CONTROL_BASE
        for block in function.blocks
        for insn in block.body
        for part in insn.code
    )


def _start(block: Block, position: int) -> list[Insn]:
    return [make(block.body[position].op, Destination(CHECKED_START))]
