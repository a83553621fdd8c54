"""What atheris feeds, and what must hold whatever the bytes are. Any other exception is a fault.

Each class has `seeds(folder)` and is called with one input. The code is reached directly,
without the handlers that in the product turn a failed explanation into a plainer message.
"""

import struct
import subprocess
from contextlib import suppress
from itertools import islice

from occlum_verify import signing
from occlum_verify.disasm.faults import STAGES
from occlum_verify.explain import _dwarf as dwarf
from occlum_verify.explain._findings import elaborate
from occlum_verify.explain._sections import Sections
from occlum_verify.explain._symbols import Symbols
from occlum_verify.signing._image import read_image
from occlum_verify.verifier.report import Finding
from occlum_verify.verifier.stages import check
from tests.corpus import cases
from tests.support import elf

_C_SOURCE = """
static int twice(int x) { return 2 * x; }
int (*pointer)(int) = twice;
int _start(int n) { int sum = 0; while (n--) sum += pointer(n); return sum; }
"""


def _compact(code, profile):
    """A file with no padding, so that nearly every change to it is a change to a header."""
    image = elf.Image.of(code, profile)
    at = 64 + 56 * len(image.segments)
    for segment in image.segments:
        segment.offset, at = at, at + len(segment.content)
    contents = b"".join(segment.content for segment in image.segments)
    return bytes(image)[: image.code.offset] + contents


def _sample_files():
    files = [_compact(elf.assemble("push %rax; return", each), each) for each in elf.PROFILES]
    return [*files, _compact(elf.assemble("call 1f; 1: ret", "gs2"), "gs2")]


def _checked(file):
    outcome = check(file)
    assert all(fault.rule in STAGES and fault.message for fault in outcome.faults)
    if not outcome.faults:  # then the signer and the loader must read the file as stage 0 did
        image, layout = read_image(memoryview(file)), outcome.layout
        assert (image.entry, tuple(image.headers)) == (layout.entry, layout.headers)
        assert image.contents[layout.headers.index(layout.code)] == outcome.program.code
    return outcome


class File:
    """Stage 0, and the other stages on what it lets through."""

    def seeds(self, folder):
        return _sample_files()

    def __call__(self, data):
        _checked(data)


class Code:
    """Stages 1 to 4 and the explanation of their faults. The first byte picks the profile."""

    def seeds(self, folder):
        for number, profile in enumerate(elf.NOTES):
            families = [each for each in cases.families() if each.profile == profile]
            for family in islice(families, 0, None, 6):
                outcome = check(cases.programs(family)[0].file)
                if outcome.program is not None and outcome.program.size < 256:
                    yield bytes([number]) + outcome.program.code[len(elf.LABEL) :]

    def __call__(self, data):
        file = _compact(elf.LABEL + data[1:], list(elf.NOTES)[sum(data[:1]) % len(elf.NOTES)])
        outcome = _checked(file)
        bare = [
            Finding(stage=STAGES[rule], rule=rule, address=address, message=message)
            for rule, address, message in outcome.faults
        ]
        findings = elaborate(file, outcome, bare) if bare else []
        assert [(f.rule, f.address) for f in findings] == [f[:2] for f in outcome.faults]


class Debug:
    """Sections, symbols and DWARF."""

    def seeds(self, folder):
        link = ["-nostdlib", "-static", "-Wl,-N,-Ttext=0x1000,--build-id=none"]
        for flags in (["-gdwarf-4"], ["-gdwarf-5"], ["-g", "-gz"]):
            command = ["gcc", "-O1", "-fno-asynchronous-unwind-tables", *flags, *link, "-xc", "-"]
            command += ["-o", folder / "seed"]
            subprocess.run(command, input=_C_SOURCE.encode(), check=True, capture_output=True)
            seed = (folder / "seed").read_bytes()
            assert self(seed), "a seed must have source lines"
            yield seed

    def __call__(self, data):
        sections, addresses = Sections(data), range(0x1000, 0x1040, 7)
        symbols = Symbols(sections, 0x1000, 0x1100)
        symbols.names()
        for address in addresses:
            for symbol in filter(None, (symbols.at(address), symbols.foreign_object(address))):
                assert 0x1000 <= symbol.start <= address < symbol.end <= 0x1100
        lines = dwarf.find_lines(sections, addresses)
        assert all(at in addresses and line.source.line > 0 for at, line in lines.items())
        return lines


class Signature:
    """The signature block, and the loader's view of the file before it."""

    def __init__(self):
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        key = Ed25519PrivateKey.from_private_bytes(bytes(32))  # so that a run can be repeated
        self.public_key, self.sign = key.public_key().public_bytes_raw(), key.sign
        self._trust = signing.parse_trust(signing.public_pem(self.public_key))
        self._signed = [signing.verify_and_sign(file, self).data for file in _sample_files()]
        self._images = [self._loaded(file) for file in self._signed]

    def seeds(self, folder):
        return self._signed

    def __call__(self, data):
        claims = signing.read_signature(data)
        block = self._signed[0][-signing.BLOCK_SIZE :]
        assert signing.attach(data, block).endswith(block)
        with suppress(signing.Untrusted):
            signing.check_signature(data, self._trust, detached=block)
        with suppress(signing.Untrusted):
            assert signing.check_signature(data, self._trust) == claims
            assert self._loaded(data) in self._images, "a forgery"

    @staticmethod
    def _loaded(file):
        """All that decides what runs, read without the code under test."""
        entry, table, count = struct.unpack_from("<QQ16xH", file, 24)
        headers = struct.iter_unpack("<IIQQQQQQ", file[table : table + 56 * count])
        return entry, [(h[:2], h[3:], file[h[2] : h[2] + h[5]]) for h in headers]


class Trust:
    """Trust stores and PEM public keys."""

    def seeds(self, folder):
        pem, value = signing.public_pem(bytes(range(32))), bytes(range(1, 33)).hex().encode()
        words = (b"key", b"revoked-key", b"revoked-binary")
        lines = b"".join(b"%s %s # name\n" % (word, value) for word in words)
        return [pem, b"occlum-trust 1\nmin-revision 2\n" + lines + pem, b"ssh-rsa AAAA\r\n"]

    def __call__(self, data):
        try:
            trust = signing.parse_trust(data)
        except signing.TrustStoreError as error:
            assert 0 <= error.line <= len(data.splitlines()) and str(error)
            return
        assert trust.versioned or trust.keys
        for identifier, key in trust.keys.items():
            assert len(key) == 32 and signing.key_id(key) == identifier


TARGETS = {target.__name__.lower(): target for target in (File, Code, Debug, Signature, Trust)}
