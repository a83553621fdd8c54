"""Replaces the instructions that have no sandboxed form by ones that do."""

from occlum_verify.toolchain import _isa as isa
from occlum_verify.toolchain._guards import guarded
from occlum_verify.toolchain._insn import (
    BRANCH,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    JUMP,
    SETTLE,
    Insn,
    NoRoom,
    Unsupported,
    may_hold_magic,
    number,
    parse,
)
from occlum_verify.toolchain._isa import BY_WIDTH, FLAGS, R10, R11, R32, R64, REGISTERS, RIP, SP
from occlum_verify.toolchain._trampolines import transfer
from occlum_verify.toolchain._unit import RED_ZONE, Block, Unit

_FS_REACH = 2048
_SETTLE = Insn("").changed("", SETTLE)


def lower(unit: Unit, profile: str, *, trampolines: bool) -> None:
    lowering = _Lowering(unit, profile, trampolines)
    undefined_weak = unit.weak - unit.named.keys()
    for function in unit.functions:
        has_inner_labels = function.goto_targets or any(each.table for each in function.blocks)
        for block in function.blocks:
            body = block.body
            position = 0
            while position < len(body):
                insn = body[position]
                try:
                    if insn.irregular or insn.target in undefined_weak:
                        body[position : position + 1] = lowering.replace(block, position)
                        continue
                    if insn in unit.written_calls and insn.target in unit.named:
                        lowering.check_convention(block, position)
                except Unsupported as error:
                    error.where = unit.locate_insn(block, insn)
                    raise
                position += 1
                if has_inner_labels and insn.writes & 1 << SP and insn.op == "sub":
                    body.insert(position, _SETTLE)  # once here, rather than at every switch
    if lowering.constants:
        unit.tail.append('\t.section .rodata.cst8,"aM",@progbits,8\n\t.balign 8')
        unit.tail += [f"{name}:\t.quad {value}" for value, name in lowering.constants.items()]


def _insns(*lines: str) -> list[Insn]:
    return [parse("\t" + line.lstrip()) for line in lines]


def _as_is(insn: Insn) -> Insn:
    return insn.changed(insn.text, insn.kind)


class _Lowering:
    """Each method returns instructions that are themselves lowered if they need it."""

    def __init__(self, unit: Unit, profile: str, trampolines: bool) -> None:
        self.trampolines = trampolines
        self.unit = unit
        self.profile = profile
        self.constants: dict[int, str] = {}

    def replace(self, block: Block, position: int) -> list[Insn]:
        insn = block.body[position]
        memory = insn.memory
        if insn.target:
            return self._weak_transfer(insn)
        if insn.kind in (INDIRECT_CALL, INDIRECT_JUMP):
            return self._indirect(block, position)
        if insn.op == "leave":
            return _insns("mov %rbp,%rsp", "pop %rbp")
        if insn.op == "syscall":
            return self._gate_call(block, position)
        if insn.op in isa.BIT_TESTS and memory and insn.operands[0] in REGISTERS:
            return self._bit_test(block, position)
        if memory and self._needs_register(insn):
            return self._address_in_register(block, position)
        for operand in insn.operands:
            value = number(operand[1:]) if operand[0] == "$" else None
            if value is not None and may_hold_magic(value):
                return self._constant_from_memory(block, position, operand, value)
        if insn.op in ("sbb", "test"):
            return [*_insns("nop"), _as_is(insn)]
        return [_as_is(insn)]

    def check_convention(self, block: Block, position: int) -> None:
        """Hand-written code may keep values across its own calls, where a return clobbers them."""
        if self.unit.live(block, position + 1, isa.mask(R10, R11) | FLAGS, arguments=False):
            raise Unsupported("%r10, %r11 and the flags do not survive a call in the sandbox")

    def _constant(self, value: int) -> str:
        name = self.constants.setdefault(value, f".Lconstant{len(self.constants)}")
        return f"{name}(%rip)"

    def _borrow(
        self, block: Block, position: int, count: int
    ) -> tuple[list[int], list[str], list[str]]:
        insn = block.body[position]
        avoid = insn.reads | insn.writes
        if insn.op in ("push", "pop"):
            avoid |= 1 << SP
        if any(operand in isa.HIGH_BYTES for operand in insn.operands):
            avoid |= 0xFF00  # %ah cannot be encoded beside these
        return self.unit.borrow(block, position, count, avoid)

    def _weak_transfer(self, insn: Insn) -> list[Insn]:
        """A direct branch to a weak symbol that stays undefined would go through a PLT."""
        if insn.kind == BRANCH:
            raise Unsupported("a conditional branch to a weak symbol cannot be instrumented")
        transfer = "jmp" if insn.kind == JUMP else "call"
        return _insns(f"mov {insn.target}@GOTPCREL(%rip),%r11", f"{transfer} *%r11")

    def _indirect(self, block: Block, position: int) -> list[Insn]:
        unit, insn = self.unit, block.body[position]
        operand = insn.operands[0]
        is_call = insn.kind == INDIRECT_CALL
        is_local = not is_call and bool(block.table or block.function.goto_targets)
        if insn.memory:
            if is_local and unit.live(block, position + 1, 1 << R11):
                raise NoRoom("this jump needs %r11, which is in use")
            return _insns(f"mov {operand},%r11", f"{insn.op} *%r11")
        target, width = REGISTERS.get(operand, (SP, 0))
        if width != 64 or target == SP:
            raise Unsupported(f"cannot {insn.op} through {operand}")

        scratch = R10 if target == R11 else R11
        if is_local:
            flags_live = self.profile == "gs" and bool(unit.live(block, position + 1, FLAGS))
            free = unit.free(block, position + 1, 1, 1 << target)
            if block.table and (flags_live or not free):
                return self._switch_saving(block, target, flags_live)
            if flags_live:
                raise NoRoom("the flags are in use across this jump, and its guard changes them")
            if not free and block.function.written and not self._may_pass(block, R10):
                free = [R10] if target == R11 else []
            if not free:
                raise NoRoom("this jump's guard needs a free register; leave %r11 unused")
            scratch = free[0]
        elif self.trampolines and not self._may_pass(block, R10):
            return [insn.changed("\t" + transfer(self.profile, insn.op, target), insn.kind)]
        elif scratch == R10 and self._may_pass(block, R10):
            raise NoRoom("this transfer's guard needs %r10 or %r11, and both may be in use")
        return [insn.changed("\t" + guarded(self.profile, insn.op, target, scratch), insn.kind)]

    def _switch_saving(self, block: Block, target: int, flags_live: bool) -> list[Insn]:
        """A switch whose guard must clobber what is live. Its cases restore that on the way in."""
        room = RED_ZONE + 24
        scratch = isa.CX if target == isa.AX and not flags_live else isa.AX
        save = [f"lea -{room}(%rsp),%rsp", f"mov {R64[scratch]},(%rsp)"]
        restore = [f"mov (%rsp),{R64[scratch]}", f"lea {room}(%rsp),%rsp"]
        if flags_live:
            save += ["mov %rcx,8(%rsp)", f"mov {R64[target]},%rcx"]
            save += ["lahf", "seto %al", "mov %eax,16(%rsp)"]
            restore[:0] = ["mov 16(%rsp),%eax", "add $127,%al", "sahf", "mov 8(%rsp),%rcx"]
            target = isa.CX
        self.unit.divert_cases(block, _insns(*restore))
        jump = block.last.changed(
            "\t" + guarded(self.profile, "jmp", target, scratch), INDIRECT_JUMP
        )
        jump.reads = 1 << target
        return [*_insns(*save), jump]

    def _may_pass(self, block: Block, register: int) -> bool:
        """Whether an indirect call may take an argument in the static chain's register."""
        if not block.function.written:
            return self.unit.has_static_chain_calls
        insns = (insn for each in block.function.blocks for insn in each.body)
        return any(
            R64[register] in insn.operands or R32[register] in insn.operands for insn in insns
        )

    def _gate_call(self, block: Block, position: int) -> list[Insn]:
        if self.unit.live(block, position + 1, FLAGS):
            raise Unsupported("the flags do not survive a system call in the sandbox")
        load, call = _insns("mov __occlum_gate(%rip),%r11", "call *%r11")
        inline = not self.unit.in_libc
        text = guarded(self.profile, "call", R11, isa.CX) if inline else "call __occlum_syscall"
        call = call.changed("\t" + text, call.kind)
        call.op, call.reads = "syscall", block.body[position].reads | inline << R11
        call.kills = isa.mask(isa.CX, R11) | FLAGS  # every other register survives the gate
        down, up = _insns(f"lea -{RED_ZONE}(%rsp),%rsp", f"lea {RED_ZONE}(%rsp),%rsp")
        return [down, load, call, up] if inline else [down, call, up]

    def _bit_test(self, block: Block, position: int) -> list[Insn]:
        """Moves the part of the bit offset that reaches past the operand into the address."""
        insn = block.body[position]
        assert insn.memory
        if self.unit.live(block, position + 1, isa.OTHER_FLAGS):
            raise Unsupported(f"only the carry flag survives {insn.op} on memory in the sandbox")
        if insn.memory.segment:
            return self._address_in_register(block, position)
        offset = insn.operands[0]
        width = REGISTERS[offset][1]
        (address, bit), before, after = self._borrow(block, position, 2)
        widen = {16: "movswq", 32: "movslq"}.get(width, "mov") + f" {offset},{R64[bit]}"
        test = f"\t{insn.prefix}{insn.op} {BY_WIDTH[width][bit]},({R64[address]})"
        return [
            *_insns(
                *before,
                f"lea {insn.memory.text},{R64[address]}",
                widen,
                f"sar ${width.bit_length() - 1},{R64[bit]}",
                f"lea ({R64[address]},{R64[bit]},{width // 8}),{R64[address]}",
                widen,
                f"and ${width - 1},{R32[bit]}",
            ),
            _as_is(parse(test)),
            *_insns(*after),
        ]

    def _needs_register(self, insn: Insn) -> bool:
        memory = insn.memory
        assert memory
        if memory.offset is not None and may_hold_magic(memory.offset):
            return True
        if not insn.size:
            return False
        if memory.segment:
            bare = memory.base is None and memory.index is None
            return not bare or memory.offset is None or abs(memory.offset) > _FS_REACH
        if memory.base == RIP:
            return not self._inside_symbol(memory.displacement)
        return memory.base is None

    def _inside_symbol(self, displacement: str) -> bool:
        """False for `array+N(%rip)` with N outside the array, which may lie outside all data."""
        first, plus, second = displacement.partition("+")
        if not plus:
            first, minus, second = displacement.partition("-")
            return not minus or number(second) is None
        symbol, offset = first, number(second)
        if number(first) is not None:
            symbol, offset = second, number(first)
        return offset is None or 0 <= offset < (self.unit.data_sizes.get(symbol) or 1 << 16)

    def _address_in_register(self, block: Block, position: int) -> list[Insn]:
        """For addresses that are absolute, thread-relative, far out of bounds or hold the magic."""
        insn = block.body[position]
        memory = insn.memory
        assert memory
        from_constant = memory.offset is not None and (
            memory.base is None or may_hold_magic(memory.offset)
        )
        if memory.segment and from_constant and may_hold_magic(memory.offset or 0):
            raise Unsupported("this thread-local offset holds the label's magic bytes")
        (register,), before, after = self._borrow(block, position, 1)
        name, displacement = R64[register], memory.displacement
        if memory.segment:
            steps = [f"mov %fs:0,{name}"]
        elif memory.base == RIP:
            steps, displacement = [f"lea {memory.text},{name}"], ""
        elif from_constant:
            steps, displacement = [f"mov {self._constant(memory.offset or 0)},{name}"], ""
        else:
            raise Unsupported("an absolute address is not position-independent; use (%rip)")
        if memory.base not in (None, RIP):
            steps.append(f"lea ({R64[memory.base or 0]},{name}),{name}")
        index = "" if memory.index is None else f",{R64[memory.index]},{memory.scale}"
        access = insn.spelled(memory.text, f"{displacement}({name}{index})").replace(
            "movabs", "mov"
        )
        return _insns(*before, *steps, access, *after)

    def _constant_from_memory(
        self, block: Block, position: int, operand: str, value: int
    ) -> list[Insn]:
        insn = block.body[position]
        last = insn.operands[-1]
        if last == operand and insn.op != "push":
            raise Unsupported(f"{insn.mnemonic} cannot end with a constant")
        suffix = isa.SUFFIX_WIDTH.get(insn.mnemonic[len(insn.op) :], 64)
        width = REGISTERS[last][1] if last in REGISTERS else suffix
        load = insn.spelled(operand, self._constant(value)).replace("movabs", "mov")
        if insn.op == "push" or (last in REGISTERS and insn.op != "imul"):
            return _insns(load)
        (register,), before, after = self._borrow(block, position, 1)
        name = BY_WIDTH[width][register]
        use = [insn.spelled(operand, name)]
        if insn.op == "imul":
            use = [f"imul {insn.operands[1]},{name}", f"mov {name},{last}"]
        return _insns(*before, f"mov {self._constant(value)},{name}", *use, *after)
