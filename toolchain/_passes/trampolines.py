"""Lets the address of a nested function be called, without an executable stack.

gcc makes that address point at `movabs $function,%r11; movabs $chain,%r10; jmp *%r11` on the stack.
In a program that has such a trampoline, an indirect call to data reads those two constants instead.
Its guard needs %r10, so the chain travels in %xmm15 to a stub in front of the function.

Needs: nothing.
Gives: every trampoline names a stub, which takes the static chain in %xmm15.
"""

from occlum_verify.toolchain._ir.directives import Directive
from occlum_verify.toolchain._ir.insn import Insn, make
from occlum_verify.toolchain._ir.isa import R10
from occlum_verify.toolchain._ir.operands import R64, Destination, register, relative
from occlum_verify.toolchain._ir.unit import Block, Function, Program, Unit


def run(program: Program) -> None:
    for unit in program.units:
        if unit.has_trampolines:
            _add_stubs(unit)


def _add_stubs(unit: Unit) -> None:
    taken = {insn.address for insn in unit.instructions()}
    stubs = {
        function.name: f"{function.name}.stub"
        for function in unit.functions
        if function.name in taken and function.name.partition(".")[2].isdigit()  # gcc's naming
    }
    if not stubs:
        return

    def name_stub(block: Block, position: int) -> list[Insn]:
        insn = block.body[position]
        return [insn.with_operand(insn.operands[0], relative(stubs[insn.address]))]

    unit.replace(lambda insn: insn.address in stubs, name_stub)
    if unit.functions[0].name:  # the stubs join the file's free-standing assembly
        unit.functions.insert(0, Function(unit, "", written=True))
    unit.tail.append(Directive(".text"))
    for name, stub in stubs.items():
        block = unit.named[stub] = Block(unit.functions[0], ".text", unit.blocks[-1].line, stub)
        block.lead, unit.tail = unit.tail, []
        block.body = [make("movq", register("xmm15"), R64[R10]), make("jmp", Destination(name))]
        block.function.blocks.append(block)
        unit.blocks.append(block)
    unit.find_entries()
