"""What the analysis can add to one fault: known and needed, a path, and a hint that fits."""

from typing import NamedTuple

from occlum_verify.disasm import policy
from occlum_verify.disasm.accesses import Access
from occlum_verify.disasm.faults import STAGES
from occlum_verify.disasm.registers import NONE, RIP, RSP
from occlum_verify.disasm.shapes import Shape
from occlum_verify.explain import _trails, _wording
from occlum_verify.explain._code import Code
from occlum_verify.explain._trails import Loss, Need, Trail
from occlum_verify.rangeanalysis import intervals

_SYSTEM_CALL_HINT = "call libc's wrapper, or `syscall()`, which goes through the loader's gate"
_TRAP_HINT = "use `ud2`, which is what `__builtin_trap()` gives"
_CONTROL_HINT = "keep data on the stack at %r15: under policy 2 only `call` writes the one at %rsp"
_HINTS_BY_MNEMONIC = {
    **dict.fromkeys(("syscall", "sysenter", "int"), _SYSTEM_CALL_HINT),
    **dict.fromkeys(("hlt", "int3"), _TRAP_HINT),
}


class Diagnosis(NamedTuple):
    known: str | None = None
    needed: str | None = None
    hint: str | None = None  # in place of the rule's own
    trail: Trail | None = None
    loss: Loss | None = None


def diagnose(code: Code, rule: str, at: int) -> Diagnosis:
    """Raises `OutOfWork` once the budget is spent."""
    if STAGES[rule] == 1:
        return Diagnosis(trail=_trails.from_label(code, at))
    shape = code.program.shape_at(at)
    if shape is None:
        return Diagnosis()
    if rule == "unproven-access":
        return _access(code, shape, at)
    if rule == "stack-pointer":
        need = Need(code.policy.stack, NONE, 1, (-policy.STACK_SLACK, policy.STACK_SLACK))
        value = need.value(code.after(at))
        known = need.status(code.after(at)) + _notation(value)
        needed = f"{need.name} within {policy.STACK_SLACK:,} bytes of the region"
        needed += _notation(need.bounds)
        return _with_loss(known, needed, None, _trails.find_loss(code, at, need, after=True))
    if rule == "control-stack":
        need = Need(RSP, NONE, 1, (0, 0), is_control=True)
        after = not shape.needs_label_state  # a call or a return only passes on what it finds
        known = need.status(code.after(at) if after else code.before(at))
        loss = _trails.find_loss(code, at, need, after=after)
        return _with_loss(known, "%rsp in the control area", None, loss)
    if rule == "bit-offset":
        need = Need(shape.bit_offset, NONE, 1, (0, shape.instruction.operand_width - 1), True)
        register = _wording.register(need.base, 32)
        hint = f"mask the offset first, with `and ${need.bounds[1]},{register}`"
        hint += ", and add the word's index to the address yourself"
        known, needed = need.status(code.before(at)), _wording.number(need.bounds)
        return _with_loss(known, needed, hint, _trails.find_loss(code, at, need))
    if rule == "rip-relative":
        offset = at + shape.length + shape.displacement(code.program.code, at)
        where = "in the code" if 0 <= offset < code.program.size else "not wholly in the data"
        name = f" <{name}>" if (name := code.name(offset)) else ""
        known = f"the operand is at {code.program.address + offset:#x}{name}, {where}"
        return Diagnosis(known, "an operand that lies wholly inside the data segments")
    if rule == "forbidden-instruction":
        return Diagnosis(hint=_HINTS_BY_MNEMONIC.get(shape.instruction.mnemonic))
    return Diagnosis()


def _with_loss(known: str, needed: str, hint: str | None, loss: Loss | None) -> Diagnosis:
    return Diagnosis(known, needed, hint, loss.trail if loss else None, loss)


def _notation(value: intervals.Interval) -> str:
    return f": {_wording.near(value)}" if intervals.known(value) else ""


def _access(code: Code, shape: Shape, at: int) -> Diagnosis:
    state = code.before(at)
    for access in shape.accesses:
        if access.segment or access.base == RIP:
            continue
        address = code.analysis.machine.address(access, shape, at)
        if not intervals.safe(address, access.size):
            break
    else:
        return Diagnosis()
    if state.is_control(access.base):
        name = _wording.register(access.base)
        needed = f"an address in the region, or exactly `mov ({name}),r` into 64 bits"
        return Diagnosis(f"{name} points into the control area", needed, _CONTROL_HINT)
    offset = _wording.offset_of(access, shape, code.program.code, at)
    bounds = (-policy.GUARD, policy.GUARD - access.size)
    need = Need(access.base, access.index, access.scale, (bounds[0] - offset, bounds[1] - offset))
    whole = _wording.formula(access.base, access.index, access.scale, offset)

    known = need.status(state)
    if intervals.known(address) and offset:
        known += f", so {whole} {_wording.whereabouts(address)}"
    known += _notation(address)
    # Of a sound pointer and an index, blame the index.
    for pointer, index in ((access.base, access.index), (access.index, access.base)):
        place = state.near(pointer, NONE, 1)
        scalable = index == access.index or access.scale == 1
        if NONE not in (pointer, index) and scalable and intervals.within(place, *need.bounds):
            lo, hi = need.bounds[0] - place[0], need.bounds[1] - place[1]
            need = Need(index, NONE, 1, (-(-lo // access.scale), hi // access.scale), True)
            pointer_status = f"{_wording.register(pointer)} {_wording.whereabouts(place)}"
            known = f"{pointer_status}, but the index {need.status(state)}"
            break

    size = "the byte" if access.size == 1 else f"all {access.size} bytes"
    needed = f"{size} at {whole} within {policy.GUARD:,} bytes of the region{_notation(bounds)}"
    hint = _access_hint(code.policy.profile, access, offset)
    return _with_loss(known, needed, hint, _trails.find_loss(code, at, need))


def _access_hint(profile: str, access: Access, offset: int) -> str:
    terms = access.base, access.index, access.scale
    if profile == "mpx":
        operand = _wording.operand(*terms, offset if access.displaced else 0)
        return f"check it first: `bndcl {operand},%bnd0; bndcu {operand},%bnd0`"
    if access.displaced:
        return f"address it through the window: `%gs:{_wording.operand(*terms, offset, 32)}`"
    wide, narrow = _wording.register(access.base), _wording.register(access.base, 32)
    confine = f"mov {narrow},{narrow}; add %gs:{policy.BASE_PAGE:#x},{wide}"
    return f"confine {wide} first: `{confine}`"
