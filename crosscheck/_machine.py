"""One step of a path, and the conditions under which that step would leave the sandbox."""

from collections.abc import Callable
from typing import NamedTuple

from occlum_verify.crosscheck._decode import BIT_TESTS, Instruction, Memory, decode
from occlum_verify.crosscheck._domain import (
    CONTROL,
    GUARD,
    LABEL_VALUE,
    MAGIC,
    STACK_SLACK,
    Domain,
    in_control,
    in_vault,
    is_control,
    number,
    word,
)
from occlum_verify.crosscheck._engine import Effects, Engine, Touch
from occlum_verify.crosscheck._libraries import Expression, claripy
from occlum_verify.crosscheck._path import Path

_TRAPS = ("ud0", "ud1", "ud2", "ud2b", "hlt", "int3", "int1")
_SYSTEM_CALLS = ("syscall", "sysenter", "int")
_PUSHES, _POPS = ("push", "pushf", "pushfq", "call", "enter"), ("pop", "leave", "ret")
# VEX has these write their destination, but a CPU may leave all 64 bits of it alone.
_MAY_KEEP = ("bsf", "bsr", "tzcnt", "lzcnt", "cmpxchg")
# To call the result of one of these unknown would invent escapes, so without VEX the path ends.
_NEEDED = ("mov", "movabs", "movzx", "lea", "add", "sub", "inc", "dec", "and", *_PUSHES, *_POPS)


class Hazard(NamedTuple):
    """If the path can meet `condition`, it escapes."""

    kind: str
    what: str
    reached: Expression
    condition: Expression


class Unmodelled(Exception):
    """The path cannot be followed past this instruction."""


class Machine:
    def __init__(self, domain: Domain, examine: Callable[[Path, Hazard], None]) -> None:
        self.checks = 0
        self._domain = domain
        self._examine = examine
        self._engine = Engine()
        self._decoded: dict[int, Instruction | None] = {}

    def step(self, path: Path) -> list[Path]:
        """Runs the instruction at `path.at`. Returns the paths that go on, short of any root."""
        instruction = self._fetch(path.at)
        if instruction is None:
            raise Unmodelled
        path.trail += (instruction,)
        name = instruction.name
        if name in _TRAPS:
            return []
        if name in _SYSTEM_CALLS:
            what = "the instruction at {} enters the kernel"
            self._check(path, Hazard("system-call", what, word(path.at), claripy.true()))
            return []
        operand = self._explicit_accesses(path, instruction)
        if instruction.transfers:
            return self._transfer(path, instruction, operand)
        if name in ("bndcl", "bndcu"):
            self._bound_check(path, instruction, operand)
        elif instruction.string:
            self._string(path, instruction)
        elif instruction.accesses or name == "lea":
            self._compute(path, instruction, operand)
        return self._arrive(path, instruction.end)

    def _fetch(self, address: int) -> Instruction | None:
        if address not in self._decoded:
            at = address - self._domain.start
            self._decoded[address] = decode(self._domain.code[at : at + 15], address)
        return self._decoded[address]

    def _check(self, path: Path, hazard: Hazard) -> None:
        self.checks += 1
        self._examine(path, hazard)

    def _explicit_accesses(self, path: Path, instruction: Instruction) -> Expression | None:
        """Checks the memory operands, and returns the address of the first."""
        name, operands = instruction.name, instruction.memory
        if "maskmov" in name and not operands:
            segment = "gs" if b"\x65" in instruction.code[:-2] else None
            operands = [Memory(segment, "rdi", None, 1, 0, 8 if name == "maskmovq" else 16)]
        elif name == "xlatb":
            index = claripy.ZeroExt(56, path.registers["rax"][7:0])
            self._access(path, path.registers["rbx"] + index, 1)
        if not instruction.accesses and not name.startswith("bndc"):
            return None
        addresses = [_address(path, instruction, operand) for operand in operands]
        if self._domain.has_vault and _is_vault_move(path.trail):
            what = "a vault guard reaches {}, outside the vault"
            outside = claripy.Not(in_vault(addresses[0]))
            self._check(path, Hazard("access", what, addresses[0], outside))
        elif self._domain.split and _is_word_load(instruction):
            self._word_load(path, addresses[0])
        elif instruction.accesses and not self._guard_load(instruction):
            happens = path.registers["rcx"] != 0 if instruction.repeats else None
            if "maskmov" in name or "gather" in name:
                happens = path.take(1) == 1
            for address, operand in zip(addresses, operands, strict=True):
                self._access(path, address, operand.size, happens)
        return addresses[0] if addresses else None

    def _access(
        self, path: Path, address: Expression, size: int, happens: Expression | None = None
    ) -> None:
        """An access in a guard faults, so a path that goes on has touched only the region."""
        if path.plainly_within(address, size, GUARD):
            self.checks += 1
        else:
            outside = claripy.Not(self._domain.within(address, size, GUARD))
            what = f"an access of {size} byte{'s' * (size > 1)} at {{}} reaches past the guards"
            condition = outside if happens is None else claripy.And(happens, outside)
            self._check(path, Hazard("access", what, address, condition))
        if happens is None:
            path.assume_within(address, size)
        else:
            path.assume(claripy.Or(claripy.Not(happens), self._domain.within(address, size)))

    def _word_load(self, path: Path, address: Expression) -> None:
        """Under policy 2 this may read the control area too, so completing it says less."""
        if path.plainly_within(address, 8, GUARD):
            self._access(path, address, 8)
        elif path.plainly_control(address):
            self.checks += 1
            path.assume(in_control(address))
        else:
            allowed = claripy.Or(self._domain.within(address, 8, GUARD), in_control(address, GUARD))
            what = "an access of 8 bytes at {} reaches past the guards"
            self._check(path, Hazard("access", what, address, claripy.Not(allowed)))
            path.assume(claripy.Or(self._domain.within(address, 8), in_control(address)))

    def _guard_load(self, load: Instruction) -> bool:
        """Whether this is the one load that the policy exempts: an mpx cfi_guard's."""
        if self._domain.gs or load.name != "mov" or not load.memory or load.memory[0].size != 8:
            return False
        one = self._fetch(load.end)
        other = one and self._fetch(one.end)
        if one is None or other is None or {one.name, other.name} != {"bndcl", "bndcu"}:
            return False
        return one.registers == other.registers == [*load.registers, "bnd1"]

    def _bound_check(self, path: Path, check: Instruction, operand: Expression | None) -> None:
        """VEX lifts these as NOPs, which outside the mpx profile they are."""
        bounds = check.registers[-1]
        if self._domain.gs or bounds not in ("bnd0", "bnd1"):
            return
        value = path.registers[check.registers[0]] if operand is None else operand
        lower, upper = word(self._domain.first), self._domain.last
        if bounds == "bnd1":
            lower = upper = word(LABEL_VALUE)
        elif (half := path.half_check) and half[0] != check.name and half[1].hash() == value.hash():
            path.assume_within(value, 1)
            return
        else:
            path.half_check = check.name, value
        path.assume(
            claripy.UGE(value, lower) if check.name == "bndcl" else claripy.ULE(value, upper)
        )

    def _string(self, path: Path, instruction: Instruction) -> None:
        """The first element has been checked, and the others cannot step over a guard."""
        rounds = word(1)
        if instruction.repeats:
            count, rounds = path.registers["rcx"], claripy.ZeroExt(28, path.take(36))
            stops_early = instruction.name.startswith(("cmps", "scas"))
            path.assume(claripy.ULE(rounds, count) if stops_early else rounds == count, branch=True)
            path.set("rcx", count - rounds)
        up = path.registers["dflag"] == 1
        for base, size in ((operand.base, operand.size) for operand in instruction.memory):
            assert base is not None
            old = path.registers[base]
            path.set(base, claripy.If(up, old + rounds * size, old - rounds * size))
            if instruction.repeats and not instruction.short_addresses:
                last = path.registers[base] - claripy.If(up, word(size), word(-size))
                path.assume(claripy.Or(rounds == 0, self._domain.within(last, size)))
        if instruction.name.startswith("lods"):
            path.set("rax", path.take(64))
        elif instruction.name.startswith(("cmps", "scas")):
            path.lose_flags()

    def _compute(self, path: Path, instruction: Instruction, operand: Expression | None) -> None:
        name, before = instruction.name, path.registers
        if not instruction.exact:
            if name in _NEEDED:
                raise Unmodelled
            for register, bits in instruction.writes.items():
                path.set(register, claripy.ZeroExt(64 - bits, path.take(bits)))
            if instruction.writes_flags:
                path.lose_flags()
            return
        effects = self._engine.run(path, instruction, None if name == "pop" else operand)
        self._stack_accesses(path, name, effects.touches)
        if name in _MAY_KEEP:
            for register in (*instruction.registers[-1:], "rax"):
                if before[register] is not path.registers[register]:
                    keeps = path.take(1) == 1
                    path.set(
                        register, claripy.If(keeps, before[register], path.registers[register])
                    )

    def _stack_accesses(self, path: Path, name: str, touches: list[Touch]) -> None:
        for touch in touches:
            if name in (_PUSHES if touch.store else _POPS):
                self._access(path, touch.address, touch.size)

    def _transfer(self, path: Path, branch: Instruction, operand: Expression | None) -> list[Path]:
        returns = "ret" in branch.name
        if returns and not branch.exact:
            self._indirect(path, path.take(64))
            return []
        if not branch.exact:
            raise Unmodelled
        if self._domain.split and branch.name in ("call", "ret"):
            effects = self._on_control_stack(path, branch, operand)
            if returns:  # to zero, which faults, or to any return site: each is a root
                self._stack_fits(path)
                return []
        else:
            effects = self._engine.run(path, branch, operand)
            self._stack_accesses(path, branch.name, effects.touches)
        following = []
        for condition, target in effects.exits:
            if not condition.is_false():
                taken = path.fork()
                taken.assume(condition, branch=True)
                following += self._jump(taken, target)
            if condition.is_true():
                return following
            path.assume(claripy.Not(condition), branch=True)
        if effects.exits or not (branch.registers or branch.memory or returns):
            return following + self._jump(path, effects.next)
        self._indirect(path, effects.next)
        return []

    def _on_control_stack(
        self, path: Path, branch: Instruction, operand: Expression | None
    ) -> Effects:
        """Only a call through an aligned pointer keeps each word there zero or a return site."""
        self._control_fits(path, f"it runs {branch.name} with %rsp={{}}")
        effects = self._engine.run(path, branch, operand)
        word_used = effects.touches[-1].address
        path.assume(in_control(word_used))  # or else it faulted in a guard
        if branch.name == "call" and not self._domain.holds_code(branch.end):
            what = "a return leaves the code, for {}"
            self._check(path, Hazard("jump", what, word(branch.end), claripy.true()))
        if branch.name == "call" or branch.code == b"\xc3":
            path.assume_control(path.registers["rsp"])
        return effects

    def _jump(self, path: Path, target: Expression) -> list[Path]:
        address = number(target)
        if address is None:
            raise Unmodelled
        return self._arrive(path, address)

    def _arrive(self, path: Path, address: int) -> list[Path]:
        if address in self._domain.roots:
            self._stack_fits(path)
        elif self._domain.holds_code(address):
            path.at = address
            return [path]
        else:
            what = "execution leaves the code, for {}"
            self._check(path, Hazard("jump", what, word(address), claripy.true()))
        return []

    def _indirect(self, path: Path, target: Expression) -> None:
        """A target is safe if it holds a label, or if it is the domain's but cannot be executed.

        Code never changes, so a label is there if a recent load from there saw one.
        """
        domain, label = self._domain, word(LABEL_VALUE)[8 * len(MAGIC) - 1 : 0]
        if not domain.gs:
            label = word(LABEL_VALUE)
        seen = claripy.false()
        for load in path.inputs[-1:]:
            if load.source is not None and load.value.size() >= label.size():
                holds = load.value[label.size() - 1 : 0] == label
                seen = claripy.And(load.source == target, holds)
        outside = claripy.Not(domain.within(target, 1, GUARD))
        if number(target) not in domain.labels:
            stray = claripy.And(claripy.Or(outside, domain.in_code(target)), claripy.Not(seen))
            stray = claripy.Or(outside, stray) if domain.gs else stray
            self._check(path, Hazard("jump", "it jumps to {}, which is no label", target, stray))
        self._stack_fits(path)

    def _stack_fits(self, path: Path) -> None:
        """Paths from a root start with this assumed, so every path into one must show it."""
        name, root = self._domain.stack, "a label"
        if self._domain.split:
            root = "a label or a return site"
            self._control_fits(path, f"it passes %rsp={{}} to {root}")
        stack = path.registers[name]
        if path.plainly_within(stack, 1, STACK_SLACK):
            self.checks += 1
            return
        what = f"it passes %{name}={{}} to {root}, over {STACK_SLACK} bytes outside the region"
        outside = claripy.Not(self._domain.within(stack, 1, STACK_SLACK))
        self._check(path, Hazard("stack", what, stack, outside))

    def _control_fits(self, path: Path, deed: str) -> None:
        stack = path.registers["rsp"]
        if path.plainly_control(stack):
            self.checks += 1
            return
        what = f"{deed}, which is no aligned address in the control area at {CONTROL:#x}"
        self._check(path, Hazard("stack", what, stack, claripy.Not(is_control(stack))))
        path.assume_control(stack)


def _is_vault_move(trail: tuple[Instruction, ...]) -> bool:
    """Whether the last is a `mov` with memory, right after an `add` of the vault's base."""
    if len(trail) < 2 or (trail[-2].name, trail[-1].name) != ("add", "mov"):
        return False
    slots = [(each.segment, each.base, each.displacement) for each in trail[-2].memory]
    plain = [each for each in trail[-1].memory if each.segment not in ("fs", "gs")]
    bases = [each.base or each.indexer for each in plain]
    return slots == [("gs", None, 0x10010)] and bases == trail[-2].registers


def _is_word_load(instruction: Instruction) -> bool:
    """Whether it is a 64-bit `mov` from memory into a general register."""
    return instruction.opcode == 0x8B and [each.size for each in instruction.memory] == [8]


def _address(path: Path, instruction: Instruction, operand: Memory) -> Expression:
    registers = path.registers
    address = word(operand.displacement)
    if operand.base == "rip":
        address = word(operand.displacement + instruction.end)
    elif operand.base is not None:
        address = registers[operand.base] + address
    if operand.indexer is not None:
        index = path.take(64) if operand.indexer == "vector" else registers[operand.indexer]
        address = address + (index if operand.scale == 1 else index * operand.scale)
    if instruction.name == "pop" and operand.base == "rsp":
        address = address + operand.size  # it is formed after the pop
    if instruction.name in BIT_TESTS and instruction.registers:
        bits = 8 * operand.size
        offset = claripy.SignExt(64 - bits, registers[instruction.registers[0]][bits - 1 : 0])
        address = address + (offset >> 3 & word(-operand.size))
    if instruction.short_addresses:
        address = claripy.ZeroExt(32, address[31:0])
    if operand.segment in ("fs", "gs") and instruction.accesses:
        address = registers[operand.segment] + address
    return address
