"""What a release approved is still approved, unless the approval was wrong."""

import io
import pickle

from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder, EncodingKind, Mnemonic

from occlum_verify.verifier import verify
from tests.release.releases import FIRST, built

APPROVED = """
import pickle, sys
from occlum_verify.verifier import verify
from tests.corpus import cases

programs = {p.file: p.name for family in cases.families() for p in cases.programs(family)}
with open(sys.argv[1], "wb") as stream:
    pickle.dump({name: file for file, name in programs.items() if verify(file)}, stream)
"""
LEGACY_PREFIXES = bytes.fromhex("26 2e 36 3e 64 65 66 67 f0 f2 f3")
MOVS = {Mnemonic.MOVSB, Mnemonic.MOVSW, Mnemonic.MOVSD, Mnemonic.MOVSQ}


def vex_l_on_a_scalar(instruction, prefixes, rest):
    if instruction.encoding != EncodingKind.VEX:
        return False
    return instruction.op_code().is_lig and rest[1 if rest[0] == 0xC5 else 2] & 4


def operand_size_on_x87(instruction, prefixes, rest):
    return 0x66 in prefixes and 0xD8 <= rest[rest[0] >> 4 == 4] <= 0xDF


def repne_movs(instruction, prefixes, rest):
    return 0xF2 in prefixes and instruction.is_string_instruction and instruction.mnemonic in MOVS


# Encodings that the manuals leave undefined, and that revision 1 approved.
CORRECTIONS = [vex_l_on_a_scalar, operand_size_on_x87, repne_movs]


def is_a_correction(file, finding):
    """Judged by a decoder that is not the verifier's."""
    if finding.address is None or finding.stage not in (1, 2):
        return False
    [offset] = ELFFile(io.BytesIO(file)).address_offsets(finding.address)
    code = file[offset : offset + 15]
    rest = code.lstrip(LEGACY_PREFIXES)
    parts = Decoder(64, code).decode(), code[: len(code) - len(rest)], rest
    return any(correction(*parts) for correction in CORRECTIONS)


def test_the_corpus_stays_approved(old, tmp_path):
    old.run("python", "-c", APPROVED, tmp_path / "approved", cwd=old.source)
    approved = pickle.loads((tmp_path / "approved").read_bytes())
    lost = [
        f"{name}: {finding.rule}: {finding.instruction}"
        for name, file in approved.items()
        for finding in verify(file).findings
        if not is_a_correction(file, finding)
    ]
    assert len(approved) > 1000 and not lost, "\n".join(lost)


def test_each_correction_is_real(tmp_path):
    """The first release approves each, and main approves only its twin."""
    old = built(FIRST)
    twins = {"c5f658c2": "c5f258c2", "66dbf1": "dbf1"}
    for wrong, right in twins.items():
        for code in (wrong, right):
            numbers = ", ".join(map(str, bytes.fromhex(f"0f1f841b00000000 {code} 0f0b")))
            source = f".globl _start\n_start: .byte {numbers}\n"
            flags = ["--no-rewrite", "-nostdlib", "-xassembler", "-", "-o", tmp_path / code]
            old.run("occlum-cc", *flags, input=source)
            old.run("occlum-verify", tmp_path / code)
        file = (tmp_path / wrong).read_bytes()
        [finding] = verify(file).findings
        assert is_a_correction(file, finding) and verify((tmp_path / right).read_bytes())
