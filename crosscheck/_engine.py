"""angr's VEX engine, run on a Path in place of a SimState, whose memory model we cannot use."""

import io
from functools import lru_cache
from typing import Any, NamedTuple

from occlum_verify.crosscheck._decode import REGISTERS, Instruction
from occlum_verify.crosscheck._domain import number, word
from occlum_verify.crosscheck._libraries import Expression, angr, claripy, datalayer, pyvex
from occlum_verify.crosscheck._path import Path

_TRACKED = (*REGISTERS, "cc_op", "cc_dep1", "cc_dep2", "cc_ndep", "dflag")
_NAMES = {pyvex.ARCH_AMD64.get_register_offset("rax") + 8 * n: r for n, r in enumerate(_TRACKED)}
_constant = lru_cache(4096)(datalayer.value)


class Touch(NamedTuple):
    address: Expression
    size: int
    store: bool


class Effects(NamedTuple):
    touches: list[Touch]
    exits: list[tuple[Expression, Expression]]  # a condition, and where it leads
    next: Expression


class Engine(datalayer.ClaripyDataMixin):  # type: ignore[misc]
    def __init__(self) -> None:
        options = {"backend": "blob", "arch": "amd64", "base_addr": 0, "entry_point": 0}
        project = angr.Project(io.BytesIO(b"\x90"), main_opts=options)
        super().__init__(project)
        # The flag helpers read its options, and nothing else of it.
        self.state = project.factory.blank_state(add_options={angr.options.USE_SIMPLIFIED_CCALLS})

    def run(self, path: Path, instruction: Instruction, operand: Expression | None) -> Effects:
        """Updates the path's registers. `operand` is the explicit memory operand's address."""
        self._path, self._operand = path, operand
        self._effects = Effects([], [], word(instruction.end))
        self.handle_vex_block(instruction.block)
        return self._effects

    def _handle_vex_expr_Get(self, get: Any) -> Expression:
        byte, bits = get.offset % 8, pyvex.get_type_size(get.ty)
        if get.offset - byte not in _NAMES:
            return self._path.take(bits)
        value = self._path.registers[_NAMES[get.offset - byte]]
        return value if bits == 64 else value[8 * byte + bits - 1 : 8 * byte]

    def _handle_vex_stmt_Put(self, put: Any) -> None:
        low = put.offset % 8 * 8
        name = _NAMES.get(put.offset - put.offset % 8)
        if name is None:
            return
        value, old = self._handle_vex_expr(put.data), self._path.registers[name]
        if low + value.size() < 64:
            value = claripy.Concat(old[63 : low + value.size()], value)
        self._path.set(name, claripy.Concat(value, old[low - 1 : 0]) if low else value)

    def _handle_vex_const(self, constant: Any) -> Expression:
        return _constant(constant.type, constant.value)

    def _handle_vex_expr_GetI(self, get: Any) -> Expression:
        return self._path.take(pyvex.get_type_size(get.descr.elemTy))

    def _handle_vex_stmt_PutI(self, put: Any) -> None:
        """Only the x87 stack is indexed, and it is not tracked."""

    def _perform_vex_expr_Load(self, address: Expression, kind: str, *_: Any, **__: Any) -> Any:
        bits = pyvex.get_type_size(kind)
        self._effects.touches.append(Touch(address, bits // 8, False))
        source = address if self._operand is None else self._operand
        constant = self._path.domain.constants.get(number(source))
        if bits == 64 and constant is not None:
            return word(constant)
        return self._path.take(bits, source)

    def _perform_vex_stmt_Store(self, address: Expression, data: Any, *_: Any, **__: Any) -> None:
        self._effects.touches.append(Touch(address, data.size() // 8, True))

    def _handle_vex_stmt_CAS(self, swap: Any) -> None:
        """What it stores does not matter, since memory is never remembered."""
        bits = swap.expdLo.result_size(self.irsb.tyenv)
        for old in (swap.oldLo, swap.oldHi) if swap.dataHi is not None else (swap.oldLo,):
            self.tmps[old] = self._path.take(bits, self._operand)

    def _perform_vex_stmt_Exit(self, guard: Expression, target: Expression, kind: str) -> None:
        if kind == "Ijk_Boring":
            self._effects.exits.append((guard != 0, target))

    def _perform_vex_defaultexit(self, target: Expression, kind: str) -> None:
        self._effects = self._effects._replace(next=target)

    def _handle_vex_expr_Op(self, operation: Any) -> Expression:
        try:
            return super()._handle_vex_expr_Op(operation)
        except (angr.SimError, claripy.ClaripyError, ZeroDivisionError):
            return self._path.take(operation.result_size(self.irsb.tyenv))

    def _handle_vex_expr_CCall(self, call: Any) -> Expression:
        try:
            return super()._handle_vex_expr_CCall(call)
        except Exception:  # angr's helpers fail in many ways on flags that they do not know
            return self._path.take(call.result_size(self.irsb.tyenv))
