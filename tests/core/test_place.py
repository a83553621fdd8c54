"""Placement, labels and the gate's page: the core's part of duties 1, 4 and 5."""

import ctypes
import itertools
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.core import binding
from tests.signing import support
from tests.support import elf

ID = 0x11223344
LABEL = elf.MAGIC + struct.pack("<I", ID)


def checked(profile="gs", code=support.CODE):
    signed = support.sign(bytes(support.image(profile, code)), profile)
    status, image = binding.Trust(support.ALICE_PEM).check(signed)
    assert status == "ok"
    return image


def test_the_image_describes_the_program():
    image = checked()
    assert (image.entry, image.code_address) == (elf.CODE, elf.CODE)
    assert (image.code_used, image.code_size) == (len(support.CODE), 0x1000)
    assert (image.data_address, image.data_initialized, image.data_size) == (
        elf.DATA,
        0x4000,
        0x6000,
    )
    headers = list(struct.iter_unpack("<IIQQQQQQ", image.program_headers()))
    assert [header[2] for header in headers] == [0] * 5
    assert headers[4] == (elf.PT_TLS, elf.R, 0, elf.DATA, elf.DATA, 4, 16, 8)


def test_only_the_segments_own_bytes_are_placed():
    expected = (b"first data".ljust(0x3010, b"\0") + b"second data").ljust(0x4000, b"\0")
    assert checked().place_data() == ("ok", expected)


@pytest.mark.parametrize("size", [8, 4095, 4096, 4097])
def test_the_last_page_of_code_is_filled_with_traps(size):
    code = elf.LABEL.ljust(size, b"\x90")
    assert checked(code=code).place_code() == ("ok", code + b"\xcc" * (-size % 4096))


def test_mpx_rewrites_every_label_and_gs_none():
    def code(label):
        """Labels at every alignment, back to back, across a page boundary, and at the very end."""
        spread = b"".join(label + b"\x90" * gap for gap in range(17))
        return spread.ljust(4094, b"\x0f") + label + label

    original = code(elf.MAGIC + b"\x0f\x1f\x84\x00")
    assert checked("mpx", original).place_code(ID)[1].rstrip(b"\xcc") == code(LABEL)
    assert checked("gs", original).place_code(ID)[1].rstrip(b"\xcc") == original


def test_one_check_serves_many_domains():
    image = checked("mpx")
    first, second, again = (image.place_code(each)[1] for each in (ID, 7, ID))
    assert first == again
    assert (first.count(LABEL), second.count(LABEL)) == (2, 0)


def test_the_profile_comes_from_the_signature():
    forged = support.forge(bytes(support.image("gs")), profile=1)
    assert binding.Trust(support.ALICE_PEM).check(forged)[1].approval.profile == 1


@pytest.mark.parametrize("tail", [elf.LABEL[:4], elf.LABEL[:7], elf.MAGIC + b"\0\0\0" + elf.LABEL])
def test_a_label_that_cannot_be_rewritten_leaves_only_traps(tail):
    assert checked("mpx", elf.LABEL + tail).place_code(ID) == ("layout", b"\xcc" * 4096)


def test_no_usable_id_forms_a_magic_with_its_neighbours():
    usable = 0
    for four in map(bytes, itertools.product(elf.MAGIC + b"\0", repeat=4)):
        if binding.library().occlum_label_id_usable(
            ctypes.c_uint32(int.from_bytes(four, "little"))
        ):
            usable += 1
            for cut in (1, 2, 3):
                assert (elf.MAGIC + four + elf.MAGIC[cut:]).count(elf.MAGIC) == 1
    assert usable == 4**4
    assert checked("mpx").place_code(0x0F000000)[0] == "argument"
    assert checked("gs").place_code(0x0F000000)[0] == "ok"


def test_too_little_room_writes_nothing():
    image = checked()
    assert image.place_code(capacity=4095) == ("no-room", b"\xaa" * 4096)
    assert image.place_data(capacity=0x3FFF) == ("no-room", bytes(0x4000))
    assert binding.Trust(support.ALICE_PEM * 2, capacity=1).status == "no-room"
    assert binding.Trust(support.ALICE_PEM * 2, capacity=2).status == "ok"


def test_a_refused_image_cannot_be_placed_but_names_its_signer():
    changed = support.sign(bytes(support.image())).replace(b"first", b"other")
    status, image = binding.Trust(support.ALICE_PEM).check(changed)
    assert (status, bytes(image.approval.key_id)) == ("modified", support.ALICE_ID)
    assert image.place_code(capacity=4096)[0] == image.place_data(capacity=4096)[0] == "argument"


def test_a_failing_host_function_is_a_refusal():
    fail = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: -1)
    address, (good_hash, good_verify, _) = ctypes.cast(fail, ctypes.c_void_p), binding.sodium()
    no_hash = (ctypes.c_void_p * 3)(address, good_verify, None)
    no_verify = (ctypes.c_void_p * 3)(good_hash, address, None)
    assert binding.Trust(support.ALICE_PEM, crypto=no_hash).status == "crypto"
    trust, signed = binding.Trust(support.ALICE_PEM), support.sign(bytes(support.image()))
    assert trust.check(signed, no_hash)[0] == "crypto"
    assert trust.check(signed, no_verify)[0] == "bad-signature"


def test_the_gate_holds_the_magic_once():
    traps = b"\xcc" * 4096
    assert binding.place_gate(ID, b"\x90\x90") == ("ok", (LABEL + b"\x90\x90" + traps)[:4096])
    assert binding.place_gate(ID, b"\x90" * 4088) == ("ok", LABEL + b"\x90" * 4088)
    assert binding.place_gate(ID, b"\x90" * 4089) == ("no-room", traps)
    assert binding.place_gate(ID, b"\x48\xb8" + elf.MAGIC) == ("argument", traps)
    assert binding.place_gate(0x0F000000, elf.MAGIC[1:]) == ("argument", traps)


def test_threads_share_a_store_and_images():
    """ctypes drops the interpreter's lock, so these calls do overlap."""
    trust = binding.Trust(support.ALICE_PEM)
    codes = [
        elf.LABEL + random.Random(n).randbytes(1 << 16).replace(b"\x0f", b"\0") for n in range(4)
    ]
    files = [support.sign(bytes(elf.Image.of(code, "mpx")), "mpx") for code in codes]

    def load(number):
        status, image = trust.check(files[number % 4])
        placed = image.place_code(number << 4)[1]
        expected = elf.MAGIC + struct.pack("<I", number << 4) + codes[number % 4][8:]
        return status == "ok" and placed.startswith(expected)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(load, range(200)))


def test_a_call_from_inside_a_host_function_disturbs_nothing():
    trust = binding.Trust(support.ALICE_PEM)
    outer, inner = (support.sign(bytes(support.image(p)), p) for p in ("gs", "mpx"))
    pointer = ctypes.c_void_p
    kind = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, ctypes.c_size_t, pointer)
    nested = []

    def hash_after_another_check(*arguments):
        nested.append(trust.check(inner)[0])
        return kind(binding.sodium()[0])(*arguments)

    callback = kind(hash_after_another_check)
    crypto = (pointer * 3)(ctypes.cast(callback, pointer), binding.sodium()[1], None)
    status, image = trust.check(outer, crypto)
    assert (status, image.approval.profile, nested) == ("ok", 2, ["ok"])
