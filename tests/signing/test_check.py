"""What a signature binds. Every verdict here comes from both Python and the C core."""

import hashlib
import struct

import pytest

from occlum_verify import signing, verifier
from occlum_verify.signing import _errors
from tests.core import binding
from tests.signing import support
from tests.signing.support import ALICE, BOB, compact, forge, parsed, sign, store, verdict
from tests.support import elf

PROGRAM = compact(support.image())
P, ORDER = 2**255 - 19, 2**252 + 27742317777372353535851937790883648493


def test_only_a_trusted_key_will_do():
    assert verdict(sign(PROGRAM)) == "ok"
    assert verdict(PROGRAM) == "unsigned"
    assert verdict(sign(PROGRAM, signer=BOB)) == "unknown-key"
    both = support.ALICE_PEM + signing.public_pem(BOB.public_key)
    assert verdict(sign(PROGRAM, signer=BOB), both) == "ok"


def test_one_trusted_key_cannot_sign_in_the_name_of_another():
    class Impostor:
        public_key, sign = ALICE.public_key, BOB.sign

    both = store(f"key {ALICE.public_key.hex()}", f"key {BOB.public_key.hex()}")
    assert verdict(forge(PROGRAM, signer=Impostor), both) == "bad-signature"


def test_only_bytes_that_the_loader_ignores_can_change():
    signed = sign(PROGRAM)
    free = {
        at
        for at in range(len(signed))
        if verdict(signed[:at] + bytes([signed[at] ^ 0x41]) + signed[at + 1 :]) == "ok"
    }
    rest_of_e_ident, e_version, e_shoff_to_e_ehsize = range(6, 16), range(20, 24), range(40, 54)
    section_counts, tls_offset = range(58, 64), range(64 + 56 * 4 + 8, 64 + 56 * 4 + 16)
    assert free == {
        *rest_of_e_ident,
        *e_version,
        *e_shoff_to_e_ehsize,
        *section_counts,
        *tls_offset,
    }


def test_a_cut_off_or_extended_file_is_refused():
    signed = sign(PROGRAM)
    assert {verdict(signed[:size]) for size in range(len(signed))} == {"not-elf", "unsigned"}
    assert verdict(signed + b"\0") == "unsigned"
    assert verdict(PROGRAM[:-1] + signed[len(PROGRAM) :]) == "layout"
    assert verdict(signed.replace(b"first data", b"other data")) == "modified"


def test_file_offsets_are_not_signed():
    assert verdict(bytes(support.image()) + sign(PROGRAM)[len(PROGRAM) :]) == "ok"


@pytest.mark.parametrize("claims", [{"policy": 0}, {"policy": 3}, {"profile": 0}, {"profile": 3}])
def test_an_unknown_policy_is_refused(claims):
    assert verdict(forge(PROGRAM)) == "ok"
    assert verdict(forge(PROGRAM, **claims)) == "policy"


@pytest.mark.parametrize("at", [16, 160, 164])
def test_another_format_is_refused(at):
    signed = bytearray(sign(PROGRAM))
    signed[len(PROGRAM) + at] += 1
    assert verdict(bytes(signed)) == "signature-format"


def test_signing_is_deterministic_and_replaces_an_earlier_signature():
    by_bob = signing.verify_and_sign(PROGRAM, BOB)
    assert by_bob
    assert signing.verify_and_sign(by_bob.data, ALICE).data == sign(PROGRAM)
    assert signing.read_signature(sign(PROGRAM)).to_dict() == {
        "key_id": support.ALICE_ID.hex(),
        "digest": signing.image_digest(PROGRAM).hex(),
        "profile": "gs",
        "policy_version": 1,
        "verifier_revision": verifier.VERIFIER_REVISION,
    }


def test_data_that_looks_like_a_signature_is_kept():
    program = support.image()
    program.segments[3].content = sign(PROGRAM)[len(PROGRAM) :]
    data = compact(program)
    assert data.endswith(b"OCCLUMSG")
    assert signing.read_signature(data) is None
    assert verdict(data) == "layout"
    signed = signing.verify_and_sign(data, ALICE).data
    assert signed[:-176] == data
    assert verdict(signed) == "ok"


@pytest.mark.parametrize(
    ("data", "options", "rule"),
    [
        (support.REJECTED, {}, "forbidden-instruction"),
        (b"text", {}, "not-elf"),
        (PROGRAM, {"require_profile": "mpx"}, "profile-mismatch"),
        (PROGRAM, {"require_policy": 2}, "policy-mismatch"),
    ],
    ids=["syscall", "text", "profile", "policy"],
)
def test_the_signer_never_sees_a_rejected_file(data, options, rule):
    class Forbidden:
        public_key = ALICE.public_key

        def sign(self, message):
            pytest.fail("asked to sign")

    signed = signing.verify_and_sign(data, Forbidden(), **options)
    assert not signed
    assert (signed.data, signed.signature, signed.report.findings[0].rule) == (None, None, rule)


def test_a_buffer_that_changes_after_the_verdict_is_not_what_gets_signed(monkeypatch):
    buffer, real = bytearray(PROGRAM), verifier.verify

    def verify_then_change(data, **options):
        report = real(data, **options)
        buffer[:] = support.REJECTED
        return report

    monkeypatch.setattr(verifier, "verify", verify_then_change)
    assert signing.verify_and_sign(buffer, ALICE).data == sign(PROGRAM)


def _with_signature(signature):
    signed = sign(PROGRAM)
    return signed[:-80] + signature + signed[-16:]


def test_a_second_encoding_of_s_is_refused():
    signature = sign(PROGRAM)[-80:-16]
    s = int.from_bytes(signature[32:], "little") + ORDER
    assert verdict(_with_signature(signature[:32] + s.to_bytes(32, "little"))) == "bad-signature"


def test_an_r_of_small_order_is_refused_though_it_meets_the_equation():
    seed = bytes.fromhex(support.signature_vectors()[0]["seed"])
    secret = int.from_bytes(hashlib.sha512(seed).digest()[:32], "little") & (2**254 - 8) | 2**254
    r = (1).to_bytes(32, "little")
    challenge = hashlib.sha512(r + ALICE.public_key + sign(PROGRAM)[-176:-80]).digest()
    s = int.from_bytes(challenge, "little") * secret % ORDER
    assert verdict(_with_signature(r + s.to_bytes(32, "little"))) == "bad-signature"


def test_every_key_of_small_order_is_refused():
    """Doubling twice takes a point of order 8 to y = -1, and there are two such y."""
    d = -121665 * pow(121666, -1, P)

    def double(y):
        xx = (y * y - 1) * pow(d * y * y + 1, -1, P)
        return (y * y + xx) * pow(2 + xx - y * y, -1, P) % P

    eighth = 0x7A03AC9277FDC74EC6CC392CFA53202A0F67100D760B3CBA4FD84D3D706A17C7
    assert double(double(eighth)) == P - 1
    for y in (0, 1, P - 1, P, P + 1, eighth, P - eighth):
        for sign_bit in (0, 2**255):
            key = (y + sign_bit).to_bytes(32, "little")
            assert parsed(store(f"key {key.hex()}")) == ("trust-weak-key", 2)
            assert parsed(signing.public_pem(key)) == ("trust-weak-key", 1)
    assert parsed(store(f"key {(eighth + 1).to_bytes(32, 'little').hex()}"))[0] == "ok"


def test_python_and_c_use_the_same_words():
    message = binding.library().occlum_status_message
    in_c = {name: message(n).decode() for n, name in binding.STATUSES.items() if n >= 10}
    assert in_c == _errors.MESSAGES
    assert message(999) == b"unknown status"


def _digest_of_anything(program):
    """The digest as docs/formats.md defines it, for a file that the signer would refuse."""
    file = bytes(program)
    rows = [file[at : at + 56] for at in range(64, 64 + 56 * len(program.segments), 56)]
    parts = [b"occlum-image-v1\0", struct.pack("<QQ", program.e_entry, len(rows))]
    parts += [row[:8] + bytes(8) + row[16:] for row in rows]
    parts += [each.content for each in program.segments if each.type in (elf.PT_LOAD, elf.PT_NOTE)]
    return hashlib.blake2b(b"".join(parts), digest_size=32).digest()


# The part, its field, a value that the loader refuses, and a near one that it accepts.
LAYOUTS = [
    ("file", "ei_class", 1, 2),
    ("file", "ei_data", 2, 1),
    ("file", "e_type", 2, 3),
    ("file", "e_machine", 183, 62),
    ("file", "e_phentsize", 64, 56),
    ("file", "e_phoff", 2**64 - 56, 64),
    ("file", "e_entry", elf.CODE + 8, elf.CODE + 10),
    ("file", "e_entry", elf.CODE - 1, elf.CODE),
    ("file", "e_entry", elf.DATA, elf.CODE),
    ("code", "content", elf.LABEL[:7], elf.LABEL),
    ("code", "content", b"", elf.LABEL),
    ("code", "flags", elf.RWX, elf.RX),
    ("code", "flags", elf.X, elf.RX),
    ("code", "flags", elf.R, elf.RX),
    ("code", "vaddr", elf.CODE - 10, elf.CODE),
    ("code", "memsz", len(support.CODE) + 1, len(support.CODE)),
    ("data", "flags", elf.RX, elf.R),
    ("data", "vaddr", elf.CODE + 0x1FFF, elf.CODE + 0x2000),
    ("data", "vaddr", 0, elf.DATA),
    ("data", "memsz", 9, 10),
    ("data", "memsz", 0x3001, 0x3000),
    ("data", "offset", 2**64 - 1, None),
    ("last", "flags", elf.RWX, elf.RW),
    ("last", "vaddr", 2**31 - 0x1FFF, 2**31 - 0x2001),
    ("last", "memsz", 2**64 - elf.DATA, 2**30),
    ("last", "type", elf.PT_INTERP, elf.PT_NULL),
    ("note", "offset", 2**32, None),
    pytest.param("note", "content", bytes(0x10001), bytes(0x10000), id="note-size"),
    ("file", "segments", [0, 2], [0, 1, 2]),
    ("file", "segments", [], [0, 1]),
    ("file", "segments", [0, 1] + [2] * 63, [0, 1] + [2] * 62),
]


@pytest.mark.parametrize(("part", "field", "refused", "accepted"), LAYOUTS)
def test_a_faulty_signer_cannot_break_placement(part, field, refused, accepted):
    for value, expected in ((refused, "layout"), (accepted, "ok")):
        program = support.image()
        parts = {"file": program, "last": program.segments[3], **vars(program)}
        if field == "segments":
            value = [program.segments[number] for number in value]
        setattr(parts[part], field, value)
        assert verdict(forge(bytes(program), digest=_digest_of_anything(program))) == expected


def test_the_loader_takes_the_largest_note_and_header_table_that_the_verifier_does():
    def program(note_size, headers):
        built = support.image()
        built.note.content += elf.note(bytes(note_size - len(built.note.content) - 12), b"")
        built.segments += [elf.Segment(elf.PT_NULL)] * (headers - len(built.segments))
        return signing.verify_and_sign(bytes(built), ALICE)

    assert verdict(program(0x10000, 64).data) == "ok"
    for past in (program(0x10004, 64), program(0x10000, 65)):
        assert past.report.findings[0].rule == "limit-exceeded"
