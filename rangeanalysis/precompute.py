"""Run by the build: asks VEX about every form, and stores the answers in forms.json."""

import json
from collections.abc import Iterator
from itertools import product

from occlum_verify.disasm import _zydis, screen
from occlum_verify.disasm.policy import POLICIES
from occlum_verify.rangeanalysis import effects

_OPCODES = [
    *(bytes([opcode]) for opcode in (0x01, 0x03, 0x05, 0x25, 0x29, 0x2B, 0x2D, 0x68, 0x6A)),
    *(bytes([opcode]) for opcode in (0x81, 0x83, 0x89, 0x8B, 0x8D, 0x8F, 0x9C, 0xA1, 0xC7)),
    *(bytes([opcode]) for opcode in (0xC9, 0xE8, 0xFF, *range(0x50, 0x60), *range(0xB8, 0xC0))),
    b"\x0f\xb6",
    b"\x0f\xb7",
]


def _encodings() -> Iterator[bytes]:
    """Enough registers for every way in which operands can share one."""
    prefixes = product(
        (b"", b"\x66", b"\x67", b"\x66\x67"), (b"", b"\x40", b"\x41", b"\x48", b"\x49")
    )
    for (size, rex), opcode, modrm in product(prefixes, _OPCODES, range(256)):
        indexed = opcode == b"\x8d" and modrm & 0x3F == 4
        for sib in range(256) if indexed else (0x25,):
            yield size + rex + opcode + bytes([modrm, sib]) + bytes(12)


def main() -> None:
    effects.FORMS.clear()
    seen = set()
    for code in _encodings():
        instruction = _zydis.decode(code, 0)
        if instruction is not None and instruction.head not in seen:
            seen.add(instruction.head)
            if any(screen.screen(instruction, each) is None for each in POLICIES.values()):
                effects.effect_of(instruction)
    with open(effects.FORMS_FILE, "w", encoding="ascii") as file:
        json.dump(effects.FORMS, file, sort_keys=True)


if __name__ == "__main__":
    main()
