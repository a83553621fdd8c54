"""Room for code that stands in for one instruction, and must change no more than that did."""

from collections.abc import Callable

from occlum_verify.toolchain._analysis.liveness import RED_ZONE, free, live, move_stack
from occlum_verify.toolchain._ir.insn import Insn, make
from occlum_verify.toolchain._ir.isa import AX, FLAGS, SP
from occlum_verify.toolchain._ir.operands import R8, R32, R64, Immediate, Memory
from occlum_verify.toolchain._ir.unit import Block


def with_room(
    block: Block, position: int, size: int, use: Callable[[int, int, int], list[Insn]]
) -> list[Insn]:
    """`use(first, second, step)` may change those registers, the flags and `size` bytes at %rsp.

    `step` is how far %rsp has been lowered for it.
    """
    insn = block.body[position]
    avoid = insn.reads | insn.writes | 1 << AX | 1 << SP
    scratch = free(block, position, 2, avoid)
    saved = [each for each in range(15) if not avoid & 1 << each and each not in scratch]
    saved = saved[: 2 - len(scratch)]
    slots = [Memory(SP, size + 8 * place) for place in range(4)]
    before = [make("mov", R64[each], slot) for each, slot in zip(saved, slots, strict=False)]
    after = [make("mov", slot, R64[each]) for each, slot in zip(saved, slots, strict=False)]
    if live(block, position + 1, FLAGS):
        park, fetch = make("mov", R64[AX], slots[2]), make("mov", slots[2], R64[AX])
        before += [park, make("lahf"), make("seto", R8[AX]), make("mov", R32[AX], slots[3]), fetch]
        after += [park, make("mov", slots[3], R32[AX]), make("add", Immediate(127), R8[AX])]
        after += [make("sahf"), fetch]
    step = RED_ZONE + size + 8 * len(slots) if size or before else 0
    first, second = scratch + saved
    code = [*before, *use(first, second, step), *after]
    return [move_stack(-step), *code, move_stack(step)] if step else code
