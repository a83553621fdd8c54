"""No allowed encoding is of a kind that the manuals leave undefined. iced-x86 tells the kinds."""

import re
from itertools import product

import iced_x86 as iced
import pytest

from occlum_verify.disasm import _zydis, screen
from occlum_verify.disasm.policy import GS_1
from tests.assurance.decoders.encodings import TAIL, allowed, forms, stems

_CODES = {value: name for name, value in vars(iced.Code).items() if name.isupper()}


def second(code):
    return iced.Decoder(64, code + bytes(TAIL), iced.DecoderOptions.MPX).decode()


def idle(prefix, example):
    """Whether it stands in this encoding without choosing the instruction or its size."""
    without = example._replace(prefixes=example.prefixes.replace(prefix, b""))
    return without != example and second(bytes(without)).code == second(bytes(example)).code


def vex_l_is_ignored(example, other):
    return example.long and other.op_code().is_lig


def second_encoding(example, other):
    """iced-x86 names these after their bytes."""
    return re.search(r"^SAL_|_F[67]R1$|_D[9C-F][CD][08]$|^BSWAP_R16", _CODES[other.code])


def repne_means_nothing(example, other):
    defined = other.op_code().can_use_bnd_prefix or re.match("CMPS|SCAS", _CODES[other.code])
    return idle(b"\xf2", example) and not defined


def operand_size_means_nothing(example, other):
    """A byte operand, or REX.W on an instruction that has a 16-bit form, overrides the prefix."""
    if example.w:
        narrow = second(bytes(example._replace(w=0)))
        if narrow.code != other.code and narrow.op_code().operand_size == 16:
            return False
    of_bytes = re.search(r"_RM?8(_|$)|_AL(_|$)|_M8_M8", _CODES[other.code])
    return idle(b"\x66", example) and not (of_bytes and other.mnemonic != iced.Mnemonic.CRC32)


@pytest.mark.parametrize(
    "undefined",
    [vex_l_is_ignored, second_encoding, repne_means_nothing, operand_size_means_nothing],
)
def test_no_form_is_of_this_kind(undefined):
    examples = [(form.mnemonic, example) for form in forms() for example in form.examples]
    assert {name for name, each in examples if undefined(each, second(bytes(each)))} == set()


def test_an_address_size_prefix_needs_an_address_or_a_count():
    factory, spare = iced.InstructionInfoFactory(), set()
    for form in forms():
        code = b"\x67" + bytes(form.examples[0])
        other = second(code)
        named = any(other.op_kind(n) == iced.OpKind.MEMORY for n in range(other.op_count))
        if allowed(code + bytes(TAIL)) and not named and not factory.info(other).used_memory():
            spare.add(form.mnemonic)
    assert spare == {"jecxz", "jrcxz", "loop", "loope", "loopne"}


def test_vex_l_is_rejected_only_where_it_means_nothing():
    lost = set()
    for stem, modrm in product(stems(), range(0, 256, 8)):
        if stem.long and modrm >> 6 in (0, 3):
            code = bytes(stem._replace(modrm=modrm))
            instruction = _zydis.decode(code + bytes(TAIL), 0)
            breach = instruction and screen.screen(instruction, GS_1)
            if breach and breach[0] == "ambiguous-encoding":
                lost.add((instruction.mnemonic, second(code).op_code().is_lig))
    assert ("vaddss", True) in lost
    assert [name for name, ignored in lost if not ignored] == []
