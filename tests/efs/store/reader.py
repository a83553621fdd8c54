"""Reads an image as docs/image-format.md describes it, with nothing of libsodium."""

import hashlib
import sqlite3
import stat
import struct
from collections import namedtuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

BLOCK = 4096
Commit = namedtuple(
    "Commit",
    "image generation stamp previous anchored limit blocks used rotor space tables tables_size"
    " next_inode name_key",
)
Record = namedtuple(
    "Record",
    "mode links user group size parent place atime atime_ns mtime mtime_ns ctime ctime_ns contents",
)


def xchacha_open(key, nonce, sealed, associated):
    """HChaCha20 is a block of ChaCha20 without the final addition of its input."""
    block = Cipher(algorithms.ChaCha20(key, nonce[:16]), None).encryptor().update(bytes(64))
    after = struct.unpack("<8I", block[:16] + block[48:])
    before = struct.unpack("<8I", b"expand 32-byte k" + nonce[:16])
    subkey = struct.pack("<8I", *((a - b) % 2**32 for a, b in zip(after, before, strict=True)))
    return ChaCha20Poly1305(subkey).decrypt(bytes(4) + nonce[16:], sealed, associated)


def siphash(key, data):
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [a ^ b for a, b in zip(constants, struct.unpack("<2Q", key) * 2, strict=True)]

    def rotated(word, bits):
        return (word << bits | word >> 64 - bits) % 2**64

    def mix(rounds):
        steps = [(0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)]
        for a, b, first, second in steps * rounds:
            v[a] = (v[a] + v[b]) % 2**64
            v[b] = rotated(v[b], first) ^ v[a]
            v[a] = rotated(v[a], second)

    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        mix(2)
        v[0] ^= word
    v[2] ^= 0xFF
    mix(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def open_header(block, secret):
    """The header key and the commit's bytes, or None."""
    magic, version, source, passes, memory, salt = struct.unpack_from("<8s4I16s", block)
    checksum = hashlib.blake2b(block[:352], digest_size=32).digest()
    if (magic, version, block[352:]) != (b"OcclumFS", 1, checksum + bytes(3712)):
        return None
    if source == 2:
        costs = {"iterations": passes, "memory_cost": memory, "lanes": 1}
        secret = Argon2id(salt=salt, length=32, **costs).derive(secret)
    key = hashlib.blake2b(block[:40], key=secret, digest_size=32).digest()
    try:
        return key, xchacha_open(key, block[40:64], block[64:352], block[:40])
    except InvalidTag:
        return None


def parse_commit(data):
    return Commit(*struct.unpack("<16sQ16s16s5Q72s72s2Q16s", data))


class Image:
    """`files` maps each path to its record and its data pages. It checks the rest too."""

    def __init__(self, data, secret):
        self.data = data
        copies = filter(None, (open_header(self.block(number), secret) for number in (0, 1)))
        self.header_key, self.commit_bytes = max(
            copies, key=lambda c: parse_commit(c[1]).generation
        )
        self.commit = commit = parse_commit(self.commit_bytes)
        self.anchor = commit.image + struct.pack("<Q", commit.generation) + commit.stamp
        self.used = [0, 1]
        assert commit.blocks <= min(commit.limit, len(data) // BLOCK)

        pages = self.tree(commit.tables)
        self.tables = sqlite3.connect(":memory:")
        numbers = range(commit.tables_size // BLOCK)
        self.tables.deserialize(b"".join(pages.get(n, bytes(BLOCK)) for n in numbers))
        self.inodes = {}
        for inode, blob in self.tables.execute("SELECT inode, record FROM inodes"):
            record = Record(*struct.unpack("<4I3QqQqQqQ72s", blob))
            self.inodes[inode] = record, self.tree(record.contents)
        assert max(self.inodes) < commit.next_inode
        self.orphans = {inode for (inode,) in self.tables.execute("SELECT inode FROM orphans")}
        assert self.orphans == {n for n, (record, _) in self.inodes.items() if not record.links}
        self.files = dict(self.walk(b"/", 1, 1, 0))

        bitmap = sum(
            int.from_bytes(page, "little") << number * BLOCK * 8
            for number, page in self.tree(commit.space).items()
        )
        assert bitmap == sum(1 << block for block in set(self.used))
        assert len(self.used) == len(set(self.used)) == commit.used

    def block(self, number):
        return self.data[number * BLOCK : (number + 1) * BLOCK]

    def pages(self, pointer, level, first):
        if not any(pointer):
            return
        block, key, tag = struct.unpack("<Q32s16s", pointer)
        self.used.append(block)
        page = AESGCM(key).decrypt(struct.pack("<Q4x", block), self.block(block) + tag, None)
        if level == 0:
            yield first, page
            return
        assert page[73 * 56 :] == bytes(8)
        for slot in range(73):
            below = page[slot * 56 : (slot + 1) * 56]
            yield from self.pages(below, level - 1, first + slot * 73 ** (level - 1))

    def tree(self, root):
        top, height, count = struct.unpack("<56s2Q", root)
        pages = dict(self.pages(top, height, 0))
        assert len(pages) == count
        return pages

    def walk(self, path, inode, parent, place):
        record, pages = self.inodes[inode]
        yield path, (record, pages)
        for number, page in pages.items():
            assert not any(page[max(record.size - number * BLOCK, 0) :])
        if not stat.S_ISDIR(record.mode):
            return
        query = "SELECT place, inode, type, name FROM names WHERE directory = ?"
        rows = self.tables.execute(query, [inode]).fetchall()
        assert (record.parent, record.place, record.size) == (parent, place, 0)
        assert record.links == 2 + sum(stat.S_ISDIR(row[2]) for row in rows)
        for where, child, kind, name in rows:
            assert where == 2 + (siphash(self.commit.name_key, name) >> 2)
            assert kind == self.inodes[child][0].mode & 0o170000
            yield from self.walk(path.rstrip(b"/") + b"/" + name, child, inode, where)
