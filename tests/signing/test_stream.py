"""The digest of a file that is read in pieces."""

import hashlib
import os
import random

import pytest

from occlum_verify import signing
from occlum_verify.signing import _stream
from tests.support import elf

PROGRAM = elf.wrap(elf.LABEL + elf.UD2, "gs", data=random.Random(1).randbytes(700))


@pytest.fixture
def scan(tmp_path):
    def scan(data, stored=None):
        (tmp_path / "file").write_bytes(data if stored is None else stored)
        with (tmp_path / "file").open("rb") as file:
            return signing.scan(file.fileno(), hashlib.sha256(data).hexdigest())

    return scan


@pytest.mark.parametrize("piece", [1, 7, 64, 4096, len(PROGRAM), 4 << 20])
def test_it_agrees_with_the_digest_in_memory(scan, monkeypatch, piece):
    monkeypatch.setattr(_stream, "_PIECE", piece)
    signed = signing.verify_and_sign(PROGRAM, signing.generate_signer()).data
    lookalike = elf.wrap(elf.LABEL + elf.UD2, "gs", data=signed[-signing.BLOCK_SIZE :])
    for data in (PROGRAM, signed, PROGRAM + b"more", lookalike):
        assert scan(data) == (signing.image_digest(data), len(signing.attach(data, b"")))
    assert scan(signed).unsigned_size == len(PROGRAM)


def test_other_bytes_and_other_layouts_are_refused(scan):
    for stored in (b"", PROGRAM[:-1], PROGRAM + b"x", PROGRAM[:-1] + b"?"):
        with pytest.raises(signing.Changed):
            scan(PROGRAM, stored)
    for data in (b"", PROGRAM[:100]):
        with pytest.raises(signing.Untrusted, match="laid out"):
            scan(data)


def test_a_change_at_any_moment_is_seen_or_has_no_effect(scan, monkeypatch, tmp_path):
    monkeypatch.setattr(_stream, "_PIECE", 512)
    forged = PROGRAM.replace(elf.LABEL + elf.UD2, elf.LABEL + b"\xc3\x90")
    real, outcomes = os.pread, set()
    for moment in range(2 * len(PROGRAM) // 512 + 20):
        reads = iter(range(1 << 20))

        def pread(*arguments, moment=moment, reads=reads):
            if next(reads) == moment:
                (tmp_path / "file").write_bytes(forged)
            return real(*arguments)

        monkeypatch.setattr(os, "pread", pread)
        try:
            outcomes.add(scan(PROGRAM).digest)
        except signing.Changed:
            outcomes.add("changed")
    assert outcomes == {"changed", signing.image_digest(PROGRAM)}
