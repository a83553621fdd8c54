"""Keeps each vault guard whole, and makes the link ask for a vault.

Needs: the code as it was written.
Gives: no operand names %gs. Each guard is a sequence, with no access for a later pass to confine.
"""

from occlum_verify.toolchain._ir.directives import Directive
from occlum_verify.toolchain._ir.insn import NOTES, PLAIN, Insn, Unsupported, make
from occlum_verify.toolchain._ir.isa import FLAGS, SP, mask
from occlum_verify.toolchain._ir.operands import R32, R64, Register
from occlum_verify.toolchain._ir.split import DATA_STACK, VAULT_BASE
from occlum_verify.toolchain._ir.unit import Block, Program
from occlum_verify.toolchain._target import GS_2

_MARK = "__occlum_vault"  # program.ld looks for it
_OTHER_POLICY = (
    "the vault needs policy 2 of the gs profile; --policy=2 names any code that cannot take it"
)
_MISSPELLED = (
    "%gs:0x10010 is only for the vault guard, `mov r32,r32; add %gs:0x10010,r` and then a `mov`"
    " between (r) and a register, with neither %rsp nor %r15"
)


def run(program: Program) -> None:
    for unit in program.units:
        adds = {each for each in unit.instructions() if each.memory and each.memory.segment == "gs"}
        for block in unit.blocks if adds else ():
            while add := next(filter(adds.__contains__, block.body), None):
                if program.target is not GS_2:
                    raise unit.blame(Unsupported(_OTHER_POLICY), block, add)
                if not _join(block, block.body.index(add)):
                    raise unit.blame(Unsupported(_MISSPELLED), block, add)
        if adds:
            unit.tail += [Directive(".weak", _MARK), Directive(".set", _MARK, 1)]


def _join(block: Block, position: int) -> bool:
    """Makes one item of the `add` at this position and its two neighbours, if they are a guard."""
    body = block.body
    places = [place for place, insn in enumerate(body) if insn.kind != NOTES]
    middle = places.index(position)
    if not 0 < middle < len(places) - 1:
        return False
    first, last = places[middle - 1], places[middle + 1]
    cut, add, move = body[first], body[position], body[last]
    pointer, memory = add.result, move.memory
    assert add.memory
    if (
        (cut.op, add.op, move.op) != ("mov", "add", "mov")
        or cut.operands != (R32[pointer], R32[pointer])
        or add.operands != (add.memory, R64[pointer])
        or not memory
        or (memory.segment, memory.base, memory.index, memory.offset) != (None, pointer, None, 0)
        or not any(isinstance(each, Register) and each.width for each in move.operands)
        or (move.reads | move.writes) & mask(SP, DATA_STACK)
        or any(each.prefixes for each in (cut, add, move))
    ):
        return False
    guard = Insn(PLAIN, (cut, make("add", VAULT_BASE, R64[pointer]), move))
    guard.reads, guard.writes = move.reads, move.writes | 1 << pointer
    guard.kills = move.kills | FLAGS
    body[first : last + 1] = [guard, *(each for each in body[first:last] if each.kind == NOTES)]
    return True
