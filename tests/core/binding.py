"""The C core with libsodium, called from Python. Statuses come back as names: "unknown-key"."""

import ctypes as c
import fcntl
import functools
import hashlib
import random
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
LOADER = ROOT / "enclave-loader"
HEADER = LOADER / "include/occlum_loader.h"
SODIUM = LOADER / "core/sodium.c"
SOURCES = sorted(set((LOADER / "core").glob("*.c")) - {SODIUM})
FLAGS = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{HEADER.parent}"]

STATUSES = {0: "ok"} | {
    int(number): name.lower().replace("_", "-")
    for name, number in re.findall(r"OCCLUM_ERR_(\w+) = (\d+)", HEADER.read_text())
}
PAGE = 4096
POLICY_1, POLICY_2 = 1, 2
BOTH = POLICY_1 | POLICY_2
VAULT, PIECES = 1 << 16, 1 << 17
EVERYTHING = BOTH | VAULT | PIECES


def build(name, command, sources):
    """Run a compiler once for each state of the sources, whichever test process asks first."""
    inputs = [*sources, HEADER, LOADER / "core/internal.h"]
    state = repr(command).encode() + b"".join(path.read_bytes() for path in inputs)
    output = ROOT / ".cache/core" / f"{name}-{hashlib.sha256(state).hexdigest()[:16]}"
    output.parent.mkdir(parents=True, exist_ok=True)
    with open(output.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            partial = output.with_suffix(".partial")
            subprocess.run([command[0], *FLAGS, *sources, *command[1:], "-o", partial], check=True)
            partial.rename(output)
    return output


def _words(kind, names):
    return [(name, kind) for name in names.split()]


class Approval(c.Structure):
    _fields_ = (
        *_words(c.c_uint32, "policy_version profile verifier_revision"),
        *_words(c.c_uint8 * 32, "key_id digest"),
    )


class Image(c.Structure):
    _fields_ = (
        ("approval", Approval),
        *_words(c.c_uint64, "entry code_address code_size code_used"),
        *_words(c.c_uint64, "data_address data_size data_initialized header_count"),
        ("headers", c.c_uint8 * (56 * 64)),
        ("contents", c.c_void_p * 64),
    )

    def program_headers(self):
        return bytes(self.headers)[: 56 * self.header_count]

    def place_code(self, label_id=0, capacity=None):
        memory = c.create_string_buffer(b"\xaa" * self.code_size, self.code_size)
        size = c.c_size_t(self.code_size if capacity is None else capacity)
        return call("place_code", c.byref(self), c.c_uint32(label_id), memory, size), memory.raw

    def place_data(self, capacity=None):
        memory = c.create_string_buffer(self.data_initialized)
        size = c.c_size_t(self.data_initialized if capacity is None else capacity)
        return call("place_data", c.byref(self), memory, size), memory.raw


@functools.cache
def library():
    command = ["gcc", "-O2", "-shared", "-fPIC", "-lsodium"]
    loaded = c.CDLL(str(build("library", command, [*SOURCES, SODIUM])))
    loaded.occlum_status_message.restype = c.c_char_p
    loaded.occlum_moved_offset.restype = loaded.occlum_home_offset.restype = c.c_int64
    return loaded


def call(function, *arguments):
    return STATUSES[getattr(library(), f"occlum_{function}")(*arguments)]


@functools.cache
def sodium():
    crypto = (c.c_void_p * 3)()
    assert call("sodium_crypto", crypto) == "ok"
    return crypto


class Trust:
    """`status` and `line` say how parsing went."""

    def __init__(self, text, capacity=None, crypto=None):
        capacity = len(text) // 64 + 1 if capacity is None else capacity
        self._entries = c.create_string_buffer(68 * capacity)
        self._trust = (c.c_uint64 * 3)()
        line = c.c_size_t()
        self.status = call(
            "trust_parse",
            *(self._trust, crypto or sodium(), text, c.c_size_t(len(text))),
            *(self._entries, c.c_size_t(capacity), c.byref(line)),
        )
        self.line = line.value

    def check(self, data, crypto=None, policies=None):
        """With `policies`, a set of bits, it calls occlum_check_policies."""
        image = Image()
        image.file = data  # the image points into it
        arguments = (crypto or sodium(), self._trust, data, c.c_size_t(len(data)))
        if policies is not None:
            return call("check_policies", c.byref(image), *arguments, c.c_uint32(policies)), image
        return call("check", c.byref(image), *arguments), image

    def allows(self, key_id, digest=bytes(32), revision=1, policy=1):
        approval = Approval(policy, 2, revision, tuple(key_id), tuple(digest))
        return call("trust_allows", self._trust, c.byref(approval))


def place_gate(label_id, body):
    page = c.create_string_buffer(PAGE)
    return call("place_gate", c.c_uint32(label_id), body, c.c_size_t(len(body)), page), page.raw


class _Placement(c.Structure):
    _fields_ = (("distance", c.c_int64), ("size", c.c_uint64), ("words", c.c_void_p))


@dataclass
class Layout:
    """Offsets count from the code's start. `copy` runs at `distance`, and `home` at 0."""

    status: str
    home: bytes
    copy: bytes
    distance: int
    _arguments: tuple

    def moved(self, offset):
        return library().occlum_moved_offset(*self._arguments, c.c_int64(offset))

    def at_home(self, offset):
        return library().occlum_home_offset(*self._arguments, c.c_int64(offset))


class Pieces(c.Structure):
    """The table of an image that was checked with PIECES. `status` says how reading it went."""

    _fields_ = (
        *_words(c.c_uint64, "storage_size copy_size"),
        *_words(c.c_uint32, "count label_count code_used"),
        ("private", c.c_void_p * 6),
    )

    def __init__(self, image):
        self.code_size = image.code_size
        self.status = call("read_pieces", c.byref(self), c.byref(image), None, c.c_size_t(0))
        if self.status == "no-room":
            self.storage = c.create_string_buffer(self.storage_size)
            size = c.c_size_t(self.storage_size)
            self.status = call("read_pieces", c.byref(self), c.byref(image), self.storage, size)

    def layout(self, seed, distance=None, size=None):
        """By default the copy is as small as whole pages allow, and ends a page below the home."""
        size = self.copy_size + -self.copy_size % PAGE if size is None else size
        distance = -size - PAGE if distance is None else distance
        words = (c.c_uint32 * (3 * self.count + 1))()
        placement = _Placement(distance, size, c.addressof(words))
        placement.keeps = words
        copy = c.create_string_buffer(size)
        home = c.create_string_buffer(b"\xcc" * self.code_size, self.code_size)
        arguments = (c.byref(self), c.byref(placement))
        drawn = random.Random(seed).randbytes(4 * self.count)
        status = call("place_pieces", *arguments, drawn, copy, home)
        return Layout(status, home.raw, copy.raw, distance, arguments)
