"""Keys and programs for the signing tests, and the two checks that ask both Python and C."""

import struct
import subprocess
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from occlum_verify import signing
from occlum_verify.signing._signers import KeySigner
from occlum_verify.verifier import Report
from tests.core import binding
from tests.support import elf

VECTORS = Path(__file__).parents[1] / "vectors"


def signer_of(seed):
    return KeySigner(Ed25519PrivateKey.from_private_bytes(seed))


# The keys of tests 1 and 2 in RFC 8032, section 7.1.
ALICE = signer_of(bytes.fromhex("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60"))
BOB = signer_of(bytes.fromhex("4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb"))
ALICE_PEM = signing.public_pem(ALICE.public_key)
ALICE_ID, BOB_ID = signing.key_id(ALICE.public_key), signing.key_id(BOB.public_key)

CODE = elf.LABEL + elf.UD2 + elf.MAGIC + b"\1\2\3\4" + b"\x90" + elf.UD2
REJECTED = elf.wrap(elf.LABEL + b"\x0f\x05" + elf.UD2)  # syscall


def image(profile="gs", code=CODE, policy=1):
    """An approved program with two data segments and thread-local storage."""
    program = elf.Image.of(code, profile, data=b"first data")
    program.note.content = elf.policy_note(profile, policy)
    program.segments += [
        elf.Segment(elf.PT_LOAD, elf.RW, elf.DATA + 0x3010, b"second data", 0x2000),
        elf.Segment(elf.PT_TLS, elf.R, elf.DATA, filesz=4, memsz=16, align=8),
    ]
    return program


def compact(program):
    """The file with no padding, so that nearly every byte of it means something."""
    padded = bytes(program)
    file = bytearray(padded[: 64 + 56 * len(program.segments)])
    for number, segment in enumerate(program.segments):
        struct.pack_into("<Q", file, 64 + 56 * number + 8, len(file) if segment.content else 0)
        file += segment.content
    return bytes(file)


def sign(data, profile="gs", signer=ALICE, policy=1):
    approval = Report(profile=profile, policy_version=policy, findings=())
    return signing.attach(data, signing.sign_approved(data, approval, signer))


def forge(data, *, policy=1, profile=2, revision=1, digest=None, signer=ALICE):
    """What a faulty signer would make: a valid signature on any statement, for any bytes."""
    statement = b"occlum-approval\0" + struct.pack("<IIII", 1, policy, profile, revision)
    statement += signing.key_id(signer.public_key) + (digest or signing.image_digest(data))
    return data + statement + signer.sign(statement) + struct.pack("<II", 176, 1) + b"OCCLUMSG"


def store(*lines):
    return "".join(f"{line}\n" for line in ("occlum-trust 1", *lines)).encode()


def verdict(data, trust=ALICE_PEM):
    """ "ok" or the reason for refusing, on which Python and C must agree."""
    try:
        signing.check_signature(data, signing.parse_trust(trust))
        in_python = "ok"
    except signing.Untrusted as error:
        in_python = error.reason
    in_c = binding.Trust(trust)
    status, image = in_c.check(data, policies=binding.EVERYTHING)
    assert status == in_python, data.hex()
    if image.approval.policy_version == 2:
        assert in_c.check(data)[0] != "ok", data.hex()
    else:
        assert in_c.check(data)[0] == status, data.hex()
    return in_python


def parsed(text):
    """("ok", the store) or (the reason, the line), on which Python and C must agree."""
    in_c = binding.Trust(text)
    try:
        trust = signing.parse_trust(text)
    except signing.TrustStoreError as error:
        assert (in_c.status, in_c.line) == (error.reason, error.line), text
        assert in_c.allows(ALICE_ID) == "unknown-key"
        return error.reason, error.line
    assert in_c.status == "ok", text
    for identifier in {ALICE_ID, BOB_ID, *trust.keys, *trust.revoked_ids}:
        if trust.is_revoked(identifier) or identifier not in trust.keys:
            expected = "revoked-key" if trust.is_revoked(identifier) else "unknown-key"
            assert in_c.allows(identifier) == expected, text
            continue
        for digest in trust.revoked_binaries:
            assert in_c.allows(identifier, digest, 2**32 - 1) == "revoked-binary", text
        unlisted = signing.key_id(text)
        assert in_c.allows(identifier, unlisted, trust.min_revision, trust.min_policy) == "ok", text
        if trust.min_policy:
            older = in_c.allows(identifier, unlisted, trust.min_revision, trust.min_policy - 1)
            assert older == "old-policy", text
        if trust.min_revision:
            assert in_c.allows(identifier, unlisted, trust.min_revision - 1) == "old-revision", text
    return "ok", trust


def signature_vectors():
    stanzas = (VECTORS / "signatures.txt").read_text().split("\n\n")[1:]
    return [dict(line.split(": ") for line in stanza.splitlines()) for stanza in stanzas]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout
