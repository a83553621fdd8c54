"""The code that hands an access to the library. toolchain/stores/entry.s is its other half."""

import functools

from occlum_verify.toolchain._analysis.liveness import NEEDS_REX, free, live, move_stack
from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.insn import INDIRECT_CALL, Insn, Unsupported, make
from occlum_verify.toolchain._ir.isa import FLAGS, R11, SP
from occlum_verify.toolchain._ir.operands import (
    R32,
    R64,
    Destination,
    Immediate,
    Memory,
    Register,
    relative,
)
from occlum_verify.toolchain._ir.split import DATA_STACK, SPILL
from occlum_verify.toolchain._ir.unit import Block
from occlum_verify.toolchain._passes.stores import sizes

_PREFIX = "__occlum_store_"
_ROOM = 24 - SPILL  # two slots, below the one that an earlier pass may be using
_ADDRESS = 1 << R11


@functools.cache
def check(register: int) -> Insn:
    """The register is not safe if this leaves the carry flag clear."""
    return make("cmp", relative(_PREFIX + "limit"), R64[register])


@functools.cache
def _call(name: str, reads: int, writes: int, kills: int) -> Insn:
    """It changes nothing else, and nothing within 256 bytes of %r15 that the program uses."""
    call = make("call", Destination(_PREFIX + name))
    item = Insn(INDIRECT_CALL, (call,))
    item.op, item.reads, item.writes, item.kills = "syscall", reads, writes, kills
    return item


def system_call(insn: Insn) -> Insn:
    return _call("syscall", insn.reads, insn.writes, insn.kills)


def string(insn: Insn) -> Insn:
    stem, suffix = insn.op[:4], insn.op[4:].replace("d", "l")
    named = [each.width for each in insn.operands if isinstance(each, Register) and each.width]
    suffix = suffix or next((k for k, v in isa.SUFFIX_WIDTH.items() if v in named), "")
    if insn.op not in isa.STRINGS or not suffix:
        raise Unsupported(f"a memory store cannot serve {insn.mnemonic}")
    prefix = "rep_" if insn.prefixes else ""
    if stem in ("cmps", "scas") and {"repne", "repnz"} & {*insn.prefixes}:
        prefix = "repne_"
    return _call(prefix + stem + suffix, insn.reads, insn.writes, 0)


def translated(block: Block, position: int) -> list[Insn]:
    """The access, made to the address that the library gives for its own."""
    insn = block.body[position]
    if insn.parts is not None:
        raise Unsupported("a memory store cannot serve this access")
    if not insn.size:
        return []  # a prefetch
    after = live(block, position + 1, _ADDRESS)
    others = _without_address(insn)
    keeps_address = bool(others.reads & _ADDRESS or after & ~others.kills)
    holder, is_free = R11, not keeps_address
    if others.reads & _ADDRESS or insn.has_high_byte:
        avoid = insn.reads | insn.writes | _ADDRESS | 1 << SP | NEEDS_REX * insn.has_high_byte
        found = free(block, position, 1, avoid)
        holder = found[0] if found else next(n for n in range(DATA_STACK) if not avoid & 1 << n)
        is_free = bool(found)
    flags = bool(live(block, position, FLAGS))
    return [*_translated(insn, holder, is_free, keeps_address, flags)]


@functools.cache
def _without_address(insn: Insn) -> Insn:
    assert insn.memory
    return insn.with_operand(insn.memory, Memory(None))


@functools.cache
def _translated(
    insn: Insn, holder: int, is_free: bool, keeps_address: bool, flags: bool
) -> tuple[Insn, ...]:
    memory = insn.memory
    assert memory
    saved = [*dict.fromkeys([R11] * keeps_address + [holder] * (not is_free))]
    if saved and (insn.writes & 1 << SP or R64[SP] in insn.operands):
        raise Unsupported("a memory store needs %r11 to be free here")
    slots = {each: Memory(SP, 8 * place) for place, each in enumerate(saved)}
    code = [move_stack(-_ROOM)] if saved else []
    code += [make("mov", R64[each], slot) for each, slot in slots.items()]
    code += _address(memory, _ROOM if saved else 0)
    kind = "atomic" if sizes.is_atomic(insn) else "write" if sizes.writes(insn) else "read"
    name = f"{kind}_{sizes.size_of(insn)}{'_flags' * flags}"
    code.append(_call(name, _ADDRESS, _ADDRESS, 0 if flags else FLAGS))
    if holder != R11:
        code.append(make("mov", R32[R11], R32[holder]))
        code += [make("mov", slots.pop(R11), R64[R11])] if keeps_address else []
    if insn.is_bit_string:  # after a call the verifier no longer knows that it is small
        offset = insn.operands[0]
        assert isinstance(offset, Register)
        code.append(make("and", Immediate(offset.width - 1), R32[offset.number]))
    code.append(insn.with_operand(memory, Memory(holder)))
    code += [_call("written", 0, 0, 0)] if kind != "read" else []
    code += [make("mov", slot, R64[each]) for each, slot in slots.items()]
    return (*code, move_stack(_ROOM)) if saved else tuple(code)


def _address(memory: Memory, lowered: int) -> list[Insn]:
    """%rsp is a real address, of which only the low half may count."""
    if memory.base != SP:
        return [make("lea", memory, R64[R11])]
    assert memory.index is not None
    index = make("lea", Memory(None, memory.displacement, memory.index, memory.scale), R64[R11])
    spare = R64[isa.AX]
    return [
        *(index, move_stack(-_ROOM), make("mov", spare, Memory(SP))),
        make("lea", Memory(SP, _ROOM + lowered), R32[isa.AX]),
        make("lea", Memory(isa.AX, 0, R11), R64[R11]),
        *(make("mov", Memory(SP), spare), move_stack(_ROOM)),
    ]
