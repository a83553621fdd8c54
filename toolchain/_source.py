"""A file's assembly before rewriting, and the form in which its object keeps it."""

import zlib

SECTION = ".occlum.asm"
REWRITTEN = "# Rewritten by occlum-cc for the profile "
STATIC_CHAIN_MARK = "# occlum-cc: static chain"
LIBC_MARK = "\n# occlum-cc: part of libc\n"  # ends a text that may use libc/crt/shared.s
MADE_BY = "occlum-cc "  # in .comment, before the profile
TRAMPOLINE_MARK = MADE_BY + "trampolines"
LABEL_BYTES = b"\x0f\x1f\x84\x1bOCLM"  # with the ID that the rewriter gives every label

_MAGIC = b"occlum-asm-1\n"


class Source:
    """`compiled` says that gcc wrote the text; `optimize`, that proven checks are left out."""

    def __init__(
        self, text: str, name: str, profile: str, *, compiled: bool, optimize: bool = True
    ) -> None:
        self.text = text
        self.name = name
        self.profile = profile
        self.compiled = compiled
        self.optimize = optimize

    def pack(self) -> bytes:
        flags = f"{self.compiled:d}{self.optimize:d}"
        fields = "\0".join([self.profile, flags, self.name, self.text])
        return _MAGIC + zlib.compress(fields.encode(errors="surrogateescape"), 1)


def unpack(data: bytes) -> Source | None:
    """None for another format, and for the several that `ld -r` joins into one section."""
    if not data.startswith(_MAGIC):
        return None
    stream = zlib.decompressobj()
    try:
        fields = stream.decompress(data[len(_MAGIC) :]).decode(errors="surrogateescape")
        profile, flags, name, text = fields.split("\0", 3)
    except (zlib.error, ValueError):
        return None
    if stream.unused_data or not stream.eof:
        return None
    return Source(text, name, profile, compiled=flags[:1] == "1", optimize=flags[1:] == "1")
