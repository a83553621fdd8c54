"""What Zydis says of one instruction; built from zydis/src/lib.rs. Sizes are in bytes."""

from typing import Literal

class Operand:
    kind: Literal["register", "system", "memory", "vector", "immediate", "relative", "other"]
    hidden: bool
    size: int
    written: bool  # if only under a condition, too
    conditional: bool  # neither surely read nor surely written
    name: str
    register: int  # this, `base` and `index` are numbered as in registers.py
    base: int
    index: int
    scale: int
    displaced: bool

class Instruction:
    head: bytes  # all before the displacement and the immediate, which end the instruction
    length: int
    mnemonic: str
    isa_set: str
    category: str
    opcode_map: int  # 0 for one-byte opcodes, 1 for 0f
    opcode: int
    operand_width: int  # in bits, as is `address_width`
    address_width: int
    privileged: bool
    far: bool
    elides_lock: bool
    prefixes: bytes  # REX too
    ignored_prefixes: bytes
    displacement_size: int
    immediate_size: int
    operands: tuple[Operand, ...]

def decode(code: bytes, at: int) -> Instruction | None:
    """None if the bytes are no instruction; EOFError if `code` ends first."""

def text(code: bytes, at: int, address: int) -> str | None: ...
def count_instructions(code: bytes) -> int: ...
