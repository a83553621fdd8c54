"""The verifier and the loader never read one file two ways; nor do Python and C read a store so."""

import struct
from collections import Counter
from itertools import chain

from occlum_verify import signing
from occlum_verify.disasm.layout import read_layout
from occlum_verify.disasm.policy import POLICIES
from tests.assurance.core_fuzz.fuzzers import seeds
from tests.core import binding
from tests.signing import support
from tests.support import elf

LABEL_ID = 0x11223344
EDGES = [0, 1, 2, 3, 4, 5, 6, 7, 8, 56, 64, 176, 0xFFF, 0x1000, 0x2000, 0x3000, 2**31, 2**32, 2**63]
WORDS = b"""key revoked-key revoked-binary min-revision occlum-trust ssh- # = ----- 0 999999999
    min-policy MCowBQYDK2VwAyEA BgkqhkiG9w0BAQ rsa
    \xef\xbb\xbf \xc2\x85 \xe2\x80\xa9 \xc2\xa0 \xff _ +""".split()
WORDS += [b" ", b"\t", b"\r", b"\n", b"\r\n", b"\v", b"\x1c", b"PRIVATE KEY"]


def mutate_elf(rng, data):
    """Mostly whole header fields, set to edge values or nudged; sometimes bytes or the length."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        row, other = (64 + 56 * rng.randrange(5) for _ in range(2))
        choice = rng.randrange(10)
        if len(data) < 64 + 56 * 5:
            break
        if choice < 6:
            fields = [(row, 4), (row + 4, 4), *((row + at, 8) for at in range(8, 56, 8))]
            at, size = rng.choice(fields if choice else [(24, 8), (32, 8), (54, 2), (56, 2)])
            base = rng.choice([int.from_bytes(data[at : at + size], "little"), 0, len(data)])
            value = base + rng.choice([1, -1]) * rng.choice(EDGES)
            data[at : at + size] = (value % 256**size).to_bytes(size, "little")
        elif choice == 6:
            data[row : row + 56], data[other : other + 56] = (
                data[other : other + 56],
                data[row : row + 56],
            )
        elif choice == 7:
            data[rng.randrange(len(data))] = rng.randrange(256)
        elif choice == 8:
            del data[-rng.choice([1, 8, 11, 176]) :]
        else:
            data += rng.choice([b"\0", b"OCCLUMSG", data[-176:], bytes(168) + b"OCCLUMSG"])
    return bytes(data)


def as_verified(data):
    """What stage 0 took the file to mean, as a loader should map it."""
    layout = read_layout(data)
    code, *others = (header for header in layout.headers if header.type == elf.PT_LOAD)
    text = data[code.offset : code.offset + code.filesz]
    if layout.policy.profile == "mpx":
        before, *labelled = text.split(elf.MAGIC)
        text = elf.MAGIC.join([before, *(struct.pack("<I", LABEL_ID) + x[4:] for x in labelled)])
    start = others[0].vaddr & -elf.PAGE
    pieces = [(h.vaddr - start, data[h.offset : h.offset + h.filesz]) for h in others if h.filesz]
    table = b"".join(struct.pack("<IIQQQQQQ", *h._replace(offset=0)) for h in layout.headers)
    end = -(-(others[-1].vaddr + others[-1].memsz) & -elf.PAGE)
    terms = (layout.policy.version, elf.PROFILES[layout.policy.profile])
    places = (*terms, layout.entry, code.vaddr, start, end - start)
    return places, table, text + b"\xcc" * (-len(text) % elf.PAGE), pieces


def assert_mapped_as_verified(signed, verified):
    """True if the data was compared too: a mutant's may lie gigabytes out."""
    status, image = binding.Trust(support.ALICE_PEM).check(signed, policies=binding.BOTH)
    assert status == "ok", signed.hex()
    places, table, code, pieces = as_verified(verified)
    addresses = (image.entry, image.code_address, image.data_address, image.data_size)
    assert (image.approval.policy_version, image.approval.profile, *addresses) == places, (
        signed.hex()
    )
    assert image.program_headers() == table, signed.hex()
    assert image.place_code(LABEL_ID) == ("ok", code), signed.hex()
    if image.data_initialized > 1 << 24:
        return False
    memory = bytearray(image.data_initialized)
    for at, content in pieces:
        memory[at : at + len(content)] = content
    assert image.place_data() == ("ok", memory), signed.hex()
    return True


def _programs():
    """One for each policy, and the same signed."""
    plain = [support.compact(support.image(name, policy=number)) for number, name in POLICIES]
    return plain, [signing.verify_and_sign(each, support.ALICE).data for each in plain]


def changed_before_signing(rng, rounds):
    """Whatever the verifier approves can be signed, and is then mapped exactly as verified."""
    programs, seen = [*chain(*_programs())], Counter()
    for _ in range(rounds):
        data = mutate_elf(rng, rng.choice(programs))
        signed = signing.verify_and_sign(data, support.ALICE)
        seen[signed.report.verdict] += 1
        if signed:
            assert support.verdict(signed.data) == "ok"
            seen["data not compared"] += not assert_mapped_as_verified(signed.data, data)
    return seen


def changed_after_signing(rng, rounds):
    """Python and C give one answer, and what they accept is mapped as the original was verified."""
    programs, seen = _programs()[1], Counter()
    for _ in range(rounds):
        signed = rng.choice(programs)
        changed = mutate_elf(rng, signed)
        answer = support.verdict(changed)
        seen[answer] += 1
        if answer == "ok":
            assert_mapped_as_verified(changed, signed)
    return seen


def changed_stores(rng, rounds):
    texts, seen = seeds("trust"), Counter()
    for _ in range(rounds):
        text = rng.choice(texts)
        for _ in range(rng.choice([1, 1, 2, 4])):
            start = rng.choice([rng.randint(0, len(text)), len(text), text.rfind(b"\n", 0, -1) + 1])
            end = start + rng.choice([0, 0, 1, 1, 4])
            options = [rng.choice(WORDS), rng.choice(texts), text[start:end].swapcase(), b""]
            text = text[:start] + rng.choice([*options, rng.randbytes(1)]) + text[end:]
        seen[support.parsed(text)[0]] += 1
    return seen
