"""Holds what the verifier believes of an allowed instruction against iced-x86."""

from collections import Counter

import iced_x86 as iced
from iced_x86 import FlowControl, OpAccess, OpKind, Register, RegisterExt

from occlum_verify.disasm.registers import NONE, R15, RIP, RSP
from occlum_verify.disasm.screen import FS, GS

MODES = {
    "Intel": iced.DecoderOptions.MPX,
    "AMD": iced.DecoderOptions.MPX | iced.DecoderOptions.AMD,
}
ADDRESS = 0x7000_1234_0000
_ALL = (1 << 64) - 1
_FACTORY = iced.InstructionInfoFactory()


def _names(enumeration):
    return {value: name.lower() for name, value in vars(enumeration).items() if name.isupper()}


_MNEMONICS, _REGISTERS = _names(iced.Mnemonic), _names(Register)
_NUMBERS = {
    register: RegisterExt.number(RegisterExt.full_register(register))
    for register in _REGISTERS
    if RegisterExt.is_gpr(register)
} | {Register.NONE: NONE, Register.RIP: RIP, Register.EIP: RIP}
_HARMLESS = ("st", "mm", "xmm", "ymm", "zmm")  # the other registers that may be written
_WRITES = {OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE}
_MAYBE = {OpAccess.COND_READ, OpAccess.COND_WRITE}
_SEGMENTS = {Register.FS: FS, Register.GS: GS}
_IMMEDIATES = {
    **{OpKind.IMMEDIATE8: 8, OpKind.IMMEDIATE16: 16, OpKind.IMMEDIATE32: 32},
    **{OpKind.IMMEDIATE64: 64, OpKind.IMMEDIATE8TO16: 16, OpKind.IMMEDIATE8TO32: 32},
    **{OpKind.IMMEDIATE8TO64: 64, OpKind.IMMEDIATE32TO64: 64},
}
# Whether it falls through, is a direct branch, and is an indirect one. No other flow is allowed.
_FLOWS = {
    FlowControl.NEXT: (True, False, False),
    FlowControl.CONDITIONAL_BRANCH: (True, True, False),
    FlowControl.UNCONDITIONAL_BRANCH: (False, True, False),
    FlowControl.CALL: (False, True, False),
    FlowControl.INDIRECT_BRANCH: (False, False, True),
    FlowControl.INDIRECT_CALL: (False, False, True),
    FlowControl.EXCEPTION: (False, False, False),
}
_CALLS_AND_RET = (iced.Code.CALL_REL32_64, iced.Code.CALL_RM64, iced.Code.RETNQ)
_CONDITIONS = {"z": "e", "nz": "ne", "nb": "ae", "nbe": "a", "nl": "ge", "nle": "g"}
_SYNONYMS = {
    *((s + a, s + b) for s in ("j", "set", "cmov") for a, b in _CONDITIONS.items()),
    *((name, name + "64") for name in ("pcmpestri", "pcmpestrm", "vpcmpestri", "vpcmpestrm")),
    ("fwait", "wait"),
    ("shl", "sal"),
    ("fstp", "fstpnce"),
}
_SPELLED_DIFFERENTLY = ("nop",)  # Zydis also names the register in its unused ModRM field


def disagreements(shape, code, split=False):
    """Each (mode, topic, ours, theirs) on which iced-x86 differs about an allowed shape.

    `split` says that the shape is policy 2's.
    """
    intel, amd = (iced.Decoder(64, code, mode, ADDRESS).decode() for mode in MODES.values())
    if intel.eq_all_bits(amd):
        return [("both modes", *found) for found in _compare(shape, code, intel, split)]
    readings = zip(MODES, (intel, amd), strict=True)
    return [(mode, *each) for mode, one in readings for each in _compare(shape, code, one, split)]


def _compare(shape, code, other, split):
    if other.is_invalid:
        return [("valid", True, False)]
    info = _FACTORY.info(other)
    name, other_name = shape.instruction.mnemonic, _MNEMONICS[other.mnemonic]
    flow = shape.falls_through, shape.direct, shape.indirect
    uses_control = split and other.code in _CALLS_AND_RET
    flows = _FLOWS | ({FlowControl.RETURN: (False, False, False)} if uses_control else {})
    pairs = [
        ("length", shape.length, other.len),
        ("mnemonic", other_name if (name, other_name) in _SYNONYMS else name, other_name),
        ("privileged", False, other.is_privileged),
        ("flow", flow, flows.get(other.flow_control)),
        *_registers(shape, info),
        *([("memory", shape.accesses, ())] if uses_control else _memory(shape, code, other, info)),
        *(_control(shape, code, other, info) if split else ()),
        *_operands(shape, code, other),
        *_named_operands(shape, code, other),
        *_guard_part(shape, other),
    ]
    return [pair for pair in pairs if pair[1] != pair[2]]


def _registers(shape, info):
    written = 0
    for used in info.used_registers():
        if used.access in _WRITES:
            if used.register in _NUMBERS:
                written |= 1 << _NUMBERS[used.register]
            elif not _REGISTERS[used.register].startswith(_HARMLESS):
                yield "special register written", None, _REGISTERS[used.register]
    yield "registers written", shape.writes, written


def _control(shape, code, other, info):
    """What policy 2 adds: the uses of a control pointer, and what the quick analysis may skip."""
    transfers = other.code in _CALLS_AND_RET
    moves = other.code in (iced.Code.MOV_R64_RM64, iced.Code.MOV_RM64_R64)
    passes, loads = (NONE, NONE), NONE
    if transfers:
        passes = RSP, RSP
    elif moves and other.op0_kind == other.op1_kind == OpKind.REGISTER:
        passes = _NUMBERS[other.op1_register], _NUMBERS[other.op0_register]
    elif shape.role == "add base":  # which _guard_part checks
        passes = RIP, _NUMBERS[other.op0_register]
    elif other.code == iced.Code.MOV_R64_RM64 and code[1] == 0x8B and code[0] >> 4 == 4:
        if other.memory_index == Register.NONE and not other.is_ip_rel_memory_operand:
            loads = _NUMBERS[other.memory_base]
    yield "passes control", (shape.control_from, shape.control_to), passes
    yield "loads through control", shape.control_load, loads
    yield "return site", shape.makes_return_site, transfers and other.code != iced.Code.RETNQ
    yield "needs a label's state", shape.needs_label_state, transfers or shape.indirect
    if other.code == iced.Code.RETNQ:
        yield "ret's length", 1, other.len
    if shape.quiet:
        written = {_NUMBERS.get(u.register) for u in info.used_registers() if u.access in _WRITES}
        yield "quiet, but writes", set(), written & {RSP, R15}
        yield "quiet, but branches", FlowControl.NEXT, other.flow_control
        wide = [u for u in info.used_memory() if u.address_size == iced.CodeSize.CODE64]
        yield "quiet, but accesses", 0, len(wide)


def _place(base, index, scale, offset, bits=64):
    """An address as a sum, however its terms are spelled."""
    factors = Counter({base: 1})
    factors[index] += scale
    del factors[NONE]
    return sorted(factors.items()), offset % (1 << bits)


def _our_place(shape, code, access):
    offset = access.offset + (shape.displacement(code, 0) if access.displaced else 0)
    if access.base == RIP:  # iced-x86 gives the address that results
        return _place(NONE, NONE, 0, ADDRESS + shape.length + offset)
    return _place(access.base, access.index, access.scale, offset)


def _memory(shape, code, other, info):
    theirs, certain = [], []
    for used in info.used_memory():
        size = iced.MemorySizeExt.size(used.memory_size)
        if size == 0 and other.is_string_instruction:  # with rep: the first element stands for all
            size = iced.MemorySizeExt.size(other.memory_size)
        if other.mnemonic == iced.Mnemonic.CLFLUSH:  # Zydis counts the cache line, which is safer
            size = 64
        if used.address_size != iced.CodeSize.CODE64:
            confined = used.segment == Register.GS and 0 < size <= 4096
            yield "32-bit address is confined by %gs", True, confined
            continue
        place = _place(_NUMBERS[used.base], _NUMBERS[used.index], used.scale, used.displacement)
        theirs.append((_SEGMENTS.get(used.segment, 0), place, size))
        if used.access not in _MAYBE:
            certain.append(theirs[-1])
    ours = [(a.segment, _our_place(shape, code, a), a.size) for a in shape.accesses]
    yield "memory", sorted(ours), sorted(theirs)
    for access, described in zip(shape.accesses, ours, strict=True):
        if access.proves and described in theirs:
            yield "access is certain", True, described in certain


def _operands(shape, code, other):
    name = _MNEMONICS[other.mnemonic]
    if shape.direct:
        yield "target", (ADDRESS + shape.target(code, 0)) & _ALL, other.near_branch_target
    if shape.indirect:
        yield "target register", shape.register, _NUMBERS[other.op0_register]
        yield "target is 64 bits", True, RegisterExt.is_gpr64(other.op0_register)
    if shape.immediate_size:
        for operand in range(other.op_count):
            if bits := _IMMEDIATES.get(other.op_kind(operand)):
                ours, theirs = shape.immediate(code, 0), other.immediate(operand)
                yield "immediate", ours % (1 << bits), theirs % (1 << bits)
    bit_test = name in ("bt", "bts", "btr", "btc") and other.op0_kind == OpKind.MEMORY
    yield "bit offset", shape.bit_offset, _NUMBERS[other.op1_register] if bit_test else NONE
    if name in ("bndcl", "bndcu"):
        yield "checked", _our_place(shape, code, shape.checked), _checked_place(other)
        proves = other.op0_register == Register.BND0 and not other.is_ip_rel_memory_operand
        yield "check proves", shape.checked.proves, proves
    else:
        yield "checked", shape.checked, None


def _named_operands(shape, code, other):
    """Values and guards are read from these, even where no access needs a check, as in lea."""
    named = [operand for operand in shape.instruction.operands if not operand.hidden]
    kinds = [other.op_kind(number) for number in range(other.op_count)]
    if OpKind.MEMORY in kinds:
        bits = shape.instruction.address_width
        ours = next(operand for operand in shape.instruction.operands if operand.kind == "memory")
        base, offset = ours.base, shape.displacement(code, 0)
        if base == RIP:
            base, offset = NONE, ADDRESS + shape.length + offset
        yield "address", _place(base, ours.index, ours.scale, offset, bits), _address(other, bits)
    if shape.instruction.mnemonic not in _SPELLED_DIFFERENTLY and not other.is_string_instruction:
        registers = [other.op_register(n) for n, k in enumerate(kinds) if k == OpKind.REGISTER]
        theirs = [_NUMBERS[r] for r in registers if r in _NUMBERS]
        yield "registers named", [o.register for o in named if o.register != NONE], theirs


def _address(other, bits):
    base = NONE if other.is_ip_rel_memory_operand else _NUMBERS[other.memory_base]
    index = _NUMBERS[other.memory_index]
    return _place(base, index, other.memory_index_scale, other.memory_displacement, bits)


def _checked_place(other):
    if other.op1_kind == OpKind.REGISTER:
        return _place(_NUMBERS[other.op1_register], NONE, 0, 0)
    return _address(other, 64)


# What each part of a guard sequence has to be: mnemonic, register size and second operand.
_PARTS = {
    "set": ("mov", 4, "immediate"),
    "truncate": ("mov", 4, "register"),
    "align": ("and", 4, "immediate"),
    "add magic": ("add", 4, "gs"),
    "add base": ("add", 8, "gs"),
    "load": ("mov", 8, "memory"),
}


def _guard_part(shape, other):
    name = _MNEMONICS[other.mnemonic]
    if shape.role in _PARTS:
        kind, source = "immediate", NONE
        if other.op1_kind == OpKind.REGISTER:
            kind, source = "register", _NUMBERS[other.op1_register]
        elif other.op1_kind == OpKind.MEMORY:
            kind = "gs" if other.memory_segment == Register.GS else "memory"
            source = _NUMBERS[other.memory_base]
            yield "guard's index", NONE, _NUMBERS[other.memory_index]
        yield "guard part", _PARTS[shape.role], (name, RegisterExt.size(other.op0_register), kind)
        registers = _NUMBERS[other.op0_register], source
        yield "guard's registers", (shape.register, shape.source), registers
    elif shape.checked is not None:
        yield "guard part", shape.role, f"{name} {_REGISTERS[other.op0_register]}"
        yield "guard's registers", shape.source, _NUMBERS[other.op1_register]
    elif shape.role:
        yield "guard part", shape.role, "transfer" if name in ("jmp", "call") else name
