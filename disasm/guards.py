"""Matches guard sequences, on the roles and registers that shapes.py noted for the policy."""

from occlum_verify.disasm.policy import BASE_PAGE, CONTROL_SLOT, MAGIC, VAULT_SLOT
from occlum_verify.disasm.registers import NONE, RIP, RSP
from occlum_verify.disasm.shapes import Shape
from occlum_verify.disasm.table import ShapeTable

_MINUS_MAGIC = -int.from_bytes(MAGIC, "little")


def guard_end(table: ShapeTable, code: bytes, at: int, first: Shape) -> int:
    """Where the guard sequence that starts with `first`, at `at`, ends; 0 if none starts there."""
    if first.role == "set":
        return _gs_cfi_guard(table, code, at, first)
    if first.role == "load":
        return _mpx_cfi_guard(table, code, at, first)
    if first.role == "align":
        return _control_guard(table, code, at, first)
    if first.role == "truncate":
        return _vault_guard(table, code, at, first)
    return _bound_checks(table, code, at, first, "bndcl bnd0", "bndcu bnd0")


def _control_guard(table: ShapeTable, code: bytes, at: int, first: Shape) -> int:
    if first.immediate(code, at) != -8 or first.register == RSP:
        return 0
    return _part(table, code, at + first.length, "add base", first.register, NONE, CONTROL_SLOT)


def _vault_guard(table: ShapeTable, code: bytes, at: int, first: Shape) -> int:
    if first.source != first.register or first.register == RSP:
        return 0
    at = _part(table, code, at + first.length, "add base", first.register, NONE, VAULT_SLOT)
    return _part(table, code, at, "vault move", first.register, NONE, 0)


def _gs_cfi_guard(table: ShapeTable, code: bytes, at: int, first: Shape) -> int:
    if first.immediate(code, at) != _MINUS_MAGIC:
        return 0
    at += first.length
    add = table.lookup(code, at)
    if add is None or add.role != "add magic" or add.register != first.register:
        return 0
    target = add.source
    if add.displacement(code, at) != 0 or not _usable(target, first.register):
        return 0
    at = _part(table, code, at + add.length, "jne", NONE, NONE, 0)
    at = _part(table, code, at, "truncate", target, target, 0)
    at = _part(table, code, at, "add base", target, NONE, BASE_PAGE)
    return _part(table, code, at, "transfer", target, NONE, 0)


def _mpx_cfi_guard(table: ShapeTable, code: bytes, at: int, first: Shape) -> int:
    if first.displacement(code, at) != 0 or not _usable(first.source, first.register):
        return 0
    at += first.length
    check = table.lookup(code, at)
    if check is None or check.source != first.register:
        return 0
    at = _bound_checks(table, code, at, check, "bndcl bnd1", "bndcu bnd1")
    return _part(table, code, at, "transfer", first.source, NONE, 0)


def _usable(target: int, scratch: int) -> bool:
    return target != scratch and target != RSP and scratch != RSP and target != NONE


def _part(
    table: ShapeTable, code: bytes, at: int, role: str, register: int, source: int, offset: int
) -> int:
    """The end of the instruction at `at` if it is the one described, else 0. Passes a 0 on."""
    shape = table.lookup(code, at) if at else None
    if shape is None or shape.role != role or shape.displacement(code, at) != offset:
        return 0
    return at + shape.length if shape.register == register and shape.source == source else 0


def _bound_checks(
    table: ShapeTable, code: bytes, at: int, first: Shape, lower: str, upper: str
) -> int:
    """The end of a lower and an upper check of one operand, in either order, else 0."""
    middle = at + first.length
    second = table.lookup(code, middle)
    if second is None or first.source != second.source:
        return 0
    one, other = first.checked, second.checked
    if one is None or other is None:
        return 0
    if not (first.role == lower and second.role == upper) and not (
        first.role == upper and second.role == lower
    ):
        return 0
    if one.base != other.base or one.index != other.index or one.scale != other.scale:
        return 0
    drift = second.length if one.base == RIP else 0
    if first.displacement(code, at) != second.displacement(code, middle) + drift:
        return 0
    return middle + second.length
