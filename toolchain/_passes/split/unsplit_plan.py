"""Lets hand-written routines keep their stack in %rsp, as they do natively, and so have %r15.

The control pointer waits in the hole. Calls among such routines become jumps, so a label's state is
needed only where one returns, or calls or jumps to other code.

If the frame is small and fixed and there is no call, %rsp is set once, below all of it, and needs
no guard. Otherwise %rsp is MOVING.

Needs: each call of a routine says what that writes.
Gives: `Block.unsplit`, and the bias from %rsp where that is still. No other code uses %r15.
"""

from occlum_verify.toolchain._analysis.liveness import free, live
from occlum_verify.toolchain._analysis.routines import following, reached
from occlum_verify.toolchain._analysis.unsplit import (
    USES_R15,
    Group,
    Unsplit,
    is_call,
    jumps_out,
    loses_r15,
    places,
    uses_r15,
)
from occlum_verify.toolchain._ir import unsplit
from occlum_verify.toolchain._ir.directives import Directive, Note
from occlum_verify.toolchain._ir.insn import BRANCH, NOTES, RETURN, Insn, NeedsPolicy1, make, notes
from occlum_verify.toolchain._ir.isa import FLAGS, SP
from occlum_verify.toolchain._ir.split import MOVING
from occlum_verify.toolchain._ir.tokens import Blocks, jump, replace_calls
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_MARGIN = 64  # so that what is spilled below the native red zone is still inside that of %rsp
_ABOUT_A_REGISTER = (".cfi_offset", ".cfi_rel_offset", ".cfi_restore", ".cfi_register")


def run(program: Program) -> None:
    for unit in program.units:
        users = {insn for insn in unit.instructions() if uses_r15(insn)}
        for block in unit.blocks if users else ():
            if block.function.name and (found := [each for each in block.body if each in users]):
                raise unit.blame(NeedsPolicy1(USES_R15), block, found[0])
        if unit.functions and not unit.functions[0].name and (found_ := Unsplit(unit)).groups:
            _Conversion(unit, found_).run()


class _Conversion:
    def __init__(self, unit: Unit, found: Unsplit) -> None:
        self._unit = unit
        self._found = found
        self._blocks = Blocks(unit)
        self._outside_calls: dict[Insn, unsplit.Places] = {}
        self._with_r15: set[Insn] = set()  # the returns that hand it over
        self._inside: dict[str, Block] = {}  # past each entrance

    def run(self) -> None:
        unit, found = self._unit, self._found
        members = [block for group in found.groups for block in group]
        bodies = {block: body for group in found.groups for block, body in self._plan(group)}
        for block in members:
            if block.next and block.falls and block.next not in following(block):
                bodies[block].append(make("ud2"))
        for block in members:
            block.lead, block.body = _without_r15(block.lead), bodies[block]
        for block in filter(found.outer.__contains__, members):
            self._add_entrance(block)
        self._blocks.finish()
        for block in [each for each in unit.blocks if each.unsplit == MOVING]:
            self._add_ways_out(block)
        self._blocks.finish()
        real = {block.last for block in reached(list(self._inside.values()))}
        replace_calls(unit, found.calls, real)
        for block in [each for each in unit.blocks if each.unsplit == MOVING]:
            if block.last.kind == RETURN:
                self._leave_by(block, block.body.pop())
        self._blocks.finish()

    def _plan(self, group: Group) -> list[tuple[Block, list[Insn]]]:
        """The new body of each block, which waits until liveness has no more need of the old."""
        frame, stacks = self._found.frame(group), self._found.stacks
        bodies = []
        for block in group:
            block.unsplit = MOVING if frame is None else frame + _MARGIN
            if frame is not None:
                block.bias = block.unsplit + (stacks.known[block][SP] or 0)
            body: list[Insn] = []
            for position, (insn, pointers) in enumerate(stacks.walk(block)):
                if insn.kind == NOTES:
                    said = _without_r15([each for each in insn.code if not isinstance(each, Insn)])
                    body += [notes(said)] if said else []
                elif is_call(insn) and insn not in self._found.calls and (at := places(pointers)):
                    body.append(insn.copy())
                    self._outside_calls[body[-1]] = at
                elif insn.kind == RETURN and loses_r15(pointers):
                    body.append(insn.copy() if insn.source else insn)  # now an object of its own
                    self._with_r15.add(body[-1])
                elif frame is None and (insn.writes & 1 << SP or insn.op == "pushf"):
                    body += self._while_moving(block, position)
                else:
                    body.append(insn)
            bodies.append((block, body))
        return bodies

    def _while_moving(self, block: Block, position: int) -> list[Insn]:
        insn = block.body[position]
        spare, flags = free(block, position, 2, 0), live(block, position + 1, FLAGS)
        try:
            return unsplit.while_moving(insn, spare, flags_live=bool(flags))
        except NeedsPolicy1 as error:
            raise self._unit.blame(error, block, insn) from None

    def _add_entrance(self, block: Block) -> None:
        described = bool(block.body) and block.body[0].kind == NOTES
        inside = self._inside[block.name] = self._blocks.split(block, described, "inside")
        block.body.append(unsplit.enter(max(block.unsplit, 0)))
        inside.bias, block.bias, block.unsplit = block.bias, inside.bias, 0

    def _add_ways_out(self, block: Block) -> None:
        """Gives a block of its own to each call or jump that needs a label's state."""
        blocks, calls, body = self._blocks, self._found.calls, block.body
        leaves = jumps_out(block)
        block.body = []
        for insn in body[:-1] if leaves else body:
            if insn in self._outside_calls:
                block.body.append(unsplit.before_call(self._outside_calls[insn]))
                call = blocks.add(block, [insn])
                block = blocks.add(call, [unsplit.after_call(self._outside_calls[insn])])
                call.unsplit = call.bias = 0
            elif insn.target in self._inside:
                block.body.append(jump(insn.op, self._inside[insn.target]).copy())
                if insn in calls:
                    calls[block.last] = calls.pop(insn)
            else:
                block.body.append(insn)
        if leaves and body[-1].kind == BRANCH:
            stays = blocks.add(block, [], "stays")
            goes = blocks.add(blocks.add(block, [jump("jmp", stays)]), [], "goes")
            block.body.append(jump(body[-1].op, goes))
            self._leave_by(goes, make("jmp", *body[-1].operands))
            block = stays
        elif leaves:
            self._leave_by(block, body[-1])
            return
        if block.next and block.falls and block.next.name in self._inside:
            blocks.add(block, [jump("jmp", self._inside[block.next.name])])

    def _leave_by(self, block: Block, insn: Insn) -> None:
        block.body.append(unsplit.LEAVE_WITH_R15 if insn in self._with_r15 else unsplit.LEAVE)
        self._blocks.add(block, [insn]).unsplit = 0


def _without_r15(said: list[Note]) -> list[Note]:
    """To its caller %r15 is the data stack, whatever the routine says that it saved."""
    return [
        each
        for each in said
        if not isinstance(each, Directive)
        or each.name not in _ABOUT_A_REGISTER
        or each.arguments[:1] not in (("15",), ("%r15",), ("r15",))
    ]
