"""One instruction, as Capstone and VEX see it."""

from typing import Any, NamedTuple

from occlum_verify.crosscheck._libraries import capstone, pyvex

_LEGACY = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi")
REGISTERS = (*_LEGACY, *(f"r{number}" for number in range(8, 16)))
_PARTS = (
    {  # each name of a general register: the whole register, and the part's width
        name: (whole, bits)
        for whole in REGISTERS
        for name, bits in (
            ((whole, 64), (whole + "d", 32), (whole + "w", 16), (whole + "b", 8))
            if whole[1].isdigit()
            else (
                (whole, 64),
                ("e" + whole[1:], 32),
                (whole[1:], 16),
                (whole[1:].rstrip("x") + "l", 8),
            )
        )
    }
    | {f"{letter}h": (f"r{letter}x", 16) for letter in "abcd"}
)

_PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3" + bytes(range(0x40, 0x50))
_STRING_OPCODES = b"\xa4\xa5\xa6\xa7\xaa\xab\xac\xad\xae\xaf"
_INTEGERS = {"Ity_I1", "Ity_I8", "Ity_I16", "Ity_I32", "Ity_I64", "Ity_I128"}
BIT_TESTS = ("bt", "bts", "btr", "btc")
_NO_ACCESS = ("nop", "prefetch", "bndc", "endbr")
_TRANSFERS = ("j", "call", "lcall", "ljmp", "loop", "ret", "lret", "iret")

_DECODER = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
_DECODER.detail = True
_DECODER.syntax = capstone.CS_OPT_SYNTAX_ATT


class Memory(NamedTuple):
    segment: str | None
    base: str | None  # a whole register, or "rip"
    indexer: str | None  # a whole register, or "vector"
    scale: int
    displacement: int
    size: int


class Instruction:
    def __init__(self, decoded: Any) -> None:
        code = bytes(decoded.bytes)
        body = code.lstrip(_PREFIXES)
        prefixes = code[: len(code) - len(body)]
        self.address: int = decoded.address
        self.end: int = decoded.address + len(code)
        self.code = code
        self.opcode = body[0]
        self.name: str = decoded.insn_name()
        self.transfers = self.name.startswith(_TRANSFERS)
        self.accesses = self.name != "lea" and not self.name.startswith(_NO_ACCESS)
        self.string = body[0] in _STRING_OPCODES
        self.repeats = self.string and (0xF2 in prefixes or 0xF3 in prefixes)
        self.short_addresses = 0x67 in prefixes
        self.block = _lift(prefixes, body, self.end, decoded.operands)
        # Only integer instructions are executed. Of any other, we take what it writes as unknown.
        self.exact = self.block is not None and _is_plain(self.block)
        self.registers: list[str] = [  # the operands that are registers, the destination last
            whole(decoded.reg_name(operand.reg))
            for operand in decoded.operands
            if operand.type == capstone.x86.X86_OP_REG
        ]
        self.memory = [
            self._memory(decoded, operand)
            for operand in decoded.operands
            if operand.type == capstone.x86.X86_OP_MEM
        ]
        self.writes: dict[str, int] = {}  # register -> how many of its bits may be set afterwards
        self.writes_flags = False
        if not self.exact:
            for name in map(decoded.reg_name, decoded.regs_access()[1]):
                self.writes_flags |= name == "rflags"
                if name in _PARTS:
                    self.writes[_PARTS[name][0]] = 32 if _PARTS[name][1] == 32 else 64

    def _memory(self, decoded: Any, operand: Any) -> Memory:
        parts = operand.mem
        segment, base, index = map(decoded.reg_name, (parts.segment, parts.base, parts.index))
        if index in ("riz", "eiz"):  # Capstone's names for no index
            index = None
        elif index is not None and index not in _PARTS:
            index = "vector"
        size = _operand_size(self.name, operand.size, self.block)
        base, index = base and whole(base), index and whole(index)
        return Memory(segment, base, index, parts.scale, parts.disp, size)

    def text(self, bias: int) -> str:
        [(_, _, mnemonic, operands)] = _DECODER.disasm_lite(self.code, self.address - bias, 1)
        return f"{mnemonic} {operands}".strip()


def decode(code: bytes, address: int) -> Instruction | None:
    for decoded in _DECODER.disasm(code, address, 1):
        return Instruction(decoded)
    return None


def whole(name: str) -> str:
    return "rip" if name == "eip" else _PARTS.get(name, (name,))[0]


def _lift(prefixes: bytes, body: bytes, end: int, operands: list[Any]) -> Any:
    """VEX refuses many a redundant prefix, so it is given only those that change a value."""
    kept = bytes(prefix for prefix in b"\x66\xf2\xf3" if prefix in prefixes)
    has_memory = any(operand.type == capstone.x86.X86_OP_MEM for operand in operands)
    if 0x67 in prefixes and (has_memory or 0xE0 <= body[0] <= 0xE3):
        kept += b"\x67"
    code = kept + (prefixes[-1:] if prefixes and prefixes[-1] >> 4 == 4 else b"") + body
    if body[0] in _STRING_OPCODES:
        return None
    try:
        padded = code + b"\x90" * 16
        block = pyvex.lift(padded, end - len(code), pyvex.ARCH_AMD64, max_inst=1, opt_level=1)
    except pyvex.PyVEXError:
        return None
    return block if block.jumpkind != "Ijk_NoDecode" and block.size == len(code) else None


def _is_plain(block: Any) -> bool:
    helpers = any(statement.tag == "Ist_Dirty" for statement in block.statements)
    return not helpers and _INTEGERS.issuperset(block.tyenv.types)


def _operand_size(name: str, size: int, block: Any) -> int:
    """Capstone gives some operands a whole register's size. VEX, where it can, corrects it."""
    if name in ("fxsave", "fxsave64", "fxrstor", "fxrstor64"):
        return 512
    if name in BIT_TESTS:  # VEX fetches only the byte
        return size
    moved = 0
    for statement in () if block is None else block.statements:
        if statement.tag == "Ist_Dirty":
            moved += statement.mSize
        elif statement.tag == "Ist_Store" or (
            statement.tag == "Ist_WrTmp" and statement.data.tag == "Iex_Load"
        ):
            moved += statement.data.result_size(block.tyenv) // 8
    return max(1, min(size, moved or size))
