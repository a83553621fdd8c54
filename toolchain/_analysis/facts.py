"""What the verifier is sure to know about registers: a subset of the policy's range analysis.

A state maps a register's bit to (lo, hi), which says that the register is near(lo, hi). With NUMBER
set beside the bit, it says that the register is a number in [0, hi].
Knowing less than the verifier costs a check. Claiming more would get the program rejected.
"""

from occlum_verify.toolchain._ir.guards import GUARD_SIZE, STACK_SLACK
from occlum_verify.toolchain._ir.insn import PLAIN, Insn
from occlum_verify.toolchain._ir.isa import PROVES_NOTHING, SP
from occlum_verify.toolchain._ir.operands import Memory
from occlum_verify.toolchain._ir.unit import State

NUMBER = 1 << 16
STACK = 1 << SP
AT_LABEL: State = {STACK: (-STACK_SLACK, STACK_SLACK)}
_FAR = 1 << 32
_FAR_AT_JOIN = 2 * GUARD_SIZE


def reaches(fact: tuple[int, int] | None, offset: int, size: int) -> bool:
    """Whether `size` bytes at `offset` from such a value hit the region or a guard."""
    return fact is not None and fact[0] + offset >= -GUARD_SIZE <= -(fact[1] + offset + size)


def checks_base(memory: Memory, offset: int | None, size: int) -> bool:
    """Whether a check of the base register alone covers the access.

    Such a check passes for every valid access, since a page at each end of the region is unused.
    """
    return memory.index is None and offset is not None and reaches((0, 0), offset, size)


def _sum(state: State, base: int, index: int, scale: int) -> tuple[int, int] | None:
    near, bounded = state.get(1 << base), state.get(1 << index | NUMBER)
    if scale == 1 and not (near and bounded):
        near, bounded = state.get(1 << index), state.get(1 << base | NUMBER)
    return (near[0], near[1] + bounded[1] * scale) if near and bounded else None


def is_safe(state: State, memory: Memory, size: int) -> bool:
    if memory.offset is None or memory.base is None:
        return False
    if memory.index is None:
        return memory.registers in state and reaches(state[memory.registers], memory.offset, size)
    return reaches(_sum(state, memory.base, memory.index, memory.scale), memory.offset, size)


def table_of(state: State, memory: Memory, size: int) -> int | None:
    """The register that an indexed access stays within a page of, its index being small."""
    if memory.offset is None or memory.base is None or memory.index is None:
        return None
    for table, index in [(memory.base, memory.index), (memory.index, memory.base)]:
        bounded = state.get(1 << index | NUMBER)
        usable = table != index and (table == memory.base or memory.scale == 1)
        if bounded and usable and reaches((0, bounded[1] * memory.scale), memory.offset, size):
            return table
    return None


def learn(state: State, key: int, offset: int) -> None:
    """The address at `offset` from the register `key` has been found to lie in the region."""
    old = state.get(key)
    if old is None:
        state[key] = (-offset, -offset)
        state.pop(key | NUMBER, None)
    else:
        state[key] = (max(old[0], -offset), min(old[1], -offset))


def accessed(state: State, insn: Insn, memory: Memory) -> None:
    """The access has completed, through its own registers."""
    if insn.kind == PLAIN and memory.index is None and not insn.op.startswith(PROVES_NOTHING):
        learn(state, memory.registers, memory.offset or 0)


def forget(state: State, registers: int) -> None:
    for key in tuple(state):
        if key & registers:
            del state[key]


def move_stack(state: State, offset: int, amount: int) -> None:
    """A push or pop has accessed `offset` from %rsp, whose value is known to be near."""
    lo, hi = state[STACK]
    state[STACK] = (max(lo, -offset) + amount, min(hi, -offset) + amount)


def apply(state: State, insn: Insn, data: dict[str, int]) -> None:
    """Accounts for the registers that `insn` writes."""
    key, fact = 1 << insn.result, None
    if insn.sum:
        base, index, scale, constant = insn.sum
        fact = state.get(1 << base) if index is None else _sum(state, base, index, scale)
        if fact:
            fact = (fact[0] + constant, fact[1] + constant)
            if not (-_FAR < fact[0] < _FAR and -_FAR < fact[1] < _FAR):
                fact = None
        elif index is None and not constant:
            key, fact = key | NUMBER, state.get(1 << base | NUMBER)
    elif insn.bound is not None:
        key, fact = key | NUMBER, (0, insn.bound)
    elif insn.address in data:
        fact = (0, 0)
    forget(state, insn.writes)
    if fact:
        state[key] = fact


def widened(state: State) -> State:
    """What is left of `state` at a branch target, where the verifier rounds bounds outward."""
    result = {}
    for key, (lo, hi) in state.items():
        if lo >= -_FAR_AT_JOIN and hi <= _FAR_AT_JOIN:
            if key & NUMBER:
                result[key] = (0, (1 << hi.bit_length()) - 1)
            else:
                result[key] = (
                    -(1 << (-lo - 1).bit_length()) if lo < 0 else 0,
                    1 << (hi - 1).bit_length() if hi > 0 else 0,
                )
    return result


def joined(first: State, second: State) -> State:
    return {
        key: (min(lo, second[key][0]), max(hi, second[key][1]))
        for key, (lo, hi) in first.items()
        if key in second
    }
