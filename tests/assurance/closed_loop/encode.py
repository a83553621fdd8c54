"""Just enough of an assembler to make thousands of programs a second."""

from typing import NamedTuple

RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI = range(8)
R15 = 15
FS, GS, GS32 = b"\x64", b"\x65", b"\x65\x67"


class Memory(NamedTuple):
    base: int | None
    displacement: int = 0
    index: int | None = None
    scale: int = 1


class Relative(NamedTuple):
    """An instruction that ends in a 32-bit distance: to a piece, or to a place in the file."""

    head: bytes
    piece: int | None  # the number of a piece of the program, or None for the code's start
    offset: int = 0


def number(value, size=4):
    return (value % (1 << 8 * size)).to_bytes(size, "little")


def op(opcode, register, operand, wide=True, prefix=b""):
    """An instruction with a ModRM byte. `operand` is a register or a Memory."""
    if isinstance(operand, Memory):
        extension, tail = _memory(register & 7, *operand)
    else:
        extension, tail = operand >> 3, bytes([0xC0 | (register & 7) << 3 | operand & 7])
    rex = wide << 3 | register >> 3 << 2 | extension
    return prefix + (bytes([0x40 | rex]) if rex else b"") + opcode + tail


def _memory(register, base, displacement, index, scale):
    index = RSP if index is None else index  # which is how no index is spelled
    if base is None:
        mode, field, base = 0, number(displacement), RBP
    elif displacement == 0 and base & 7 != RBP:
        mode, field = 0, b""
    elif -128 <= displacement < 128:
        mode, field = 0x40, number(displacement, 1)
    else:
        mode, field = 0x80, number(displacement)
    if index == RSP and base & 7 != RSP and (mode or not field):
        return base >> 3, bytes([mode | register << 3 | base & 7]) + field
    sib = (scale.bit_length() - 1) << 6 | (index & 7) << 3 | base & 7
    return index >> 3 << 1 | base >> 3, bytes([mode | register << 3 | RSP, sib]) + field


def short(opcode, register, wide=False):
    """An instruction whose opcode holds its register."""
    rex = wide << 3 | register >> 3
    return (bytes([0x40 | rex]) if rex else b"") + bytes([opcode | register & 7])


def link(pieces):
    """The code, and where each piece starts. A piece is a list of bytes and Relative."""
    starts, at = [], 0
    for piece in pieces:
        starts.append(at)
        for part in piece:
            at += len(part.head) + 4 if isinstance(part, Relative) else len(part)
    code = bytearray()
    for piece in pieces:
        for part in piece:
            if isinstance(part, Relative):
                target = part.offset + (0 if part.piece is None else starts[part.piece])
                part = part.head + number(target - len(code) - len(part.head) - 4)
            code += part
    return bytes(code), starts
