"""Runs VEX's lift of the very bytes of an instruction on concrete values.

It shares nothing with rangeanalysis/vex.py, which lifts stand-ins and fits a formula to them.
"""

import operator
import re

from occlum_verify.disasm.registers import NONE, UNKNOWN
from occlum_verify.rangeanalysis.effects import OPERAND
from occlum_verify.rangeanalysis.vex import pyvex

_ALL = (1 << 64) - 1
_RAX = pyvex.ARCH_AMD64.get_register_offset("rax")
_BINARY = {"Add": operator.add, "Sub": operator.sub, "And": operator.and_, "Or": operator.or_}
_BINARY |= {"Shl": operator.lshift, "Shr": operator.rshift}


def registers_after(code, address, registers, loaded):
    """The registers after one instruction, any load giving `loaded`; None if VEX cannot lift it."""
    block = pyvex.lift(code + b"\x90" * 16, address, pyvex.ARCH_AMD64, max_inst=1, opt_level=0)
    if block.jumpkind == "Ijk_NoDecode" or block.size != len(code):
        return None
    guest, temporaries = bytearray(4096), {}
    guest[_RAX : _RAX + 128] = b"".join(value.to_bytes(8, "little") for value in registers)

    def value(node):
        return unmasked(node) % (1 << node.result_size(block.tyenv))

    def unmasked(node):
        if node.tag == "Iex_Const":
            return node.con.value
        if node.tag == "Iex_RdTmp":
            return temporaries[node.tmp]
        if node.tag == "Iex_Get":
            return int.from_bytes(guest[node.offset : node.offset + 8], "little")
        if node.tag == "Iex_Load":
            return loaded
        if node.tag == "Iex_CCall":  # computes flags
            return 0
        if re.fullmatch(r"Iop_\d+U?to\d+", node.op):
            return value(node.args[0])
        return _BINARY[re.fullmatch(r"Iop_(\D+)\d+", node.op)[1]](*map(value, node.args))

    for statement in block.statements:
        if statement.tag == "Ist_WrTmp":
            temporaries[statement.tmp] = value(statement.data)
        elif statement.tag == "Ist_Put":
            size = statement.data.result_size(block.tyenv) // 8
            data = value(statement.data).to_bytes(size, "little")
            guest[statement.offset : statement.offset + size] = data
    return [int.from_bytes(guest[at : at + 8], "little") for at in range(_RAX, _RAX + 128, 8)]


def effect_allows(effect, shape, code, address, registers, loaded, result):
    """Whether `result` is what the Effect says that its register gets."""
    displacement, immediate = shape.displacement(code, 0), shape.immediate(code, 0)
    ones = ((1 << effect.bits) - 1) & (immediate if effect.masked else _ALL)
    if UNKNOWN in (effect.base, effect.index):
        return result & ~ones == 0
    operand = address + shape.length + displacement if effect.relative else loaded
    terms = {**dict(enumerate(registers)), OPERAND: operand, NONE: 0}
    total = terms[effect.base] + terms[effect.index] * effect.scale + effect.constant
    total += effect.displacement_factor * displacement + effect.immediate_factor * immediate
    return result == total & ones
