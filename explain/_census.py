"""Counts a program's labels, guards and accesses, and says how each access is shown safe."""

from collections import Counter
from collections.abc import Iterator

from occlum_verify.disasm import policy, screen
from occlum_verify.disasm.accesses import Access
from occlum_verify.disasm.registers import NONE, RIP, RSP
from occlum_verify.disasm.shapes import Shape
from occlum_verify.explain import _wording
from occlum_verify.explain._code import Code
from occlum_verify.rangeanalysis import intervals
from occlum_verify.verifier.report import Report

_COUNTS = (
    "instructions",
    "labels",
    "cfi_guards",
    "mem_guards",  # in the gs profile: registers confined to the window
    "gs_operands",
    "stack_checks_unneeded",
    "other_checks_unneeded",
)


def count(code: Code, report: Report) -> dict[str, int]:
    """A check is unneeded where an access through registers is proven with no guard of its own."""
    program = code.program
    failed = {each.address for each in report.findings if each.rule == "unproven-access"}
    totals = Counter(dict.fromkeys(_COUNTS, 0))
    windowed: dict[Shape, bool] = {}
    guarded: set[tuple[int, int, int]] = set()  # by the instructions right before this one
    checks = 0
    for at, shape in code.instructions(0, program.size):
        totals["instructions"] += 1
        totals["labels"] += program.is_label(at)
        if program.in_guard(at):
            totals["cfi_guards"] += shape.indirect
            if shape.role.endswith("bnd0") and shape.checked is not None:
                guarded.add(_terms(shape.checked))
                checks += 1
        elif shape.role == "add base" and shape.source == NONE:
            guarded.add((shape.register, NONE, 1))
            totals["mem_guards"] += 1
        elif shape.role != "truncate":
            if shape not in windowed:
                windowed[shape] = through_window(shape)
            totals["gs_operands"] += windowed[shape]
            for access in shape.accesses:
                kind = "stack" if access.base in (RSP, code.policy.stack) else "other"
                by_analysis = not (
                    access.segment or access.base == RIP or _terms(access) in guarded
                )
                if by_analysis and program.address + at not in failed:
                    totals[f"{kind}_checks_unneeded"] += 1
            guarded.clear()
    totals["mem_guards"] += checks // 2
    if report.profile != "gs":
        del totals["gs_operands"]
    return dict(totals)


def _terms(access: Access) -> tuple[int, int, int]:
    return access.base, access.index, access.scale


def through_window(shape: Shape) -> bool:
    """Whether it has a `%gs:` operand with 32-bit addressing, which needs no proof."""
    instruction = shape.instruction
    prefixed = screen.GS in instruction.prefixes and instruction.address_width == 32
    return prefixed and shape.breach is None and instruction.mnemonic not in screen.NO_ACCESS


def _in_vault_guard(code: Code, shape: Shape | None, at: int) -> bool:
    for role in ("truncate", "add base"):
        if shape is not None and shape.role == role:
            at += shape.length
            shape = code.program.shape_at(at)
    return shape is not None and shape.role == "vault move" and code.program.in_guard(at)


def _guard_name(code: Code, shape: Shape, at: int) -> str:
    if shape.role.endswith("bnd0"):
        return "mem_guard"
    if shape.role == "align":
        return "control guard"
    if _in_vault_guard(code, shape, at):
        return "vault guard"
    adds_control = shape.displacement(code.program.code, at) == policy.CONTROL_SLOT
    return "control guard" if adds_control else "cfi_guard"


def knowledge(code: Code, shape: Shape, at: int) -> Iterator[str]:
    """What is known of each address that an instruction uses. Call it during a replay."""
    if code.program.in_guard(at) and not shape.indirect:
        yield _guard_name(code, shape, at)
        return
    if through_window(shape):
        yield "in the window"
    machine = code.analysis.machine
    for access in shape.accesses:
        offset = _wording.offset_of(access, shape, code.program.code, at)
        if access.segment:
            yield f"fixed offset from {'%fs' if access.segment == screen.FS else '%gs'}"
        elif access.base == RIP:
            yield "fixed address"
        elif shape.control_load != NONE and machine.state.is_control(access.base) and not offset:
            yield "a word of the control area"
        else:
            address = machine.address(access, shape, at)
            verdict = "safe" if intervals.safe(address, access.size) else "NOT PROVEN"
            name = _wording.formula(*_terms(access), offset)
            yield f"{name} is {_wording.near(address)}: {verdict}"
    if shape.bit_offset != NONE:
        offsets = machine.state.number(shape.bit_offset, NONE, 1)
        yield f"the bit offset is {_wording.number(offsets)}"
