"""A file's assembly before rewriting, and the form in which its object keeps it."""

import zlib

SECTION = ".occlum.asm"
WHY_SECTION = ".occlum.why"  # in an object that could not take policy 2: `file:line: reason`, and 0
REWRITTEN = "# Rewritten by occlum-cc for the profile "
STATIC_CHAIN_MARK = "# occlum-cc: static chain"
LLVM_MARK = "# occlum-cc: from LLVM"  # one of the first two lines
LIBC_MARK = "\n# occlum-cc: part of libc\n"  # ends a text that may use libc/crt/shared.s
MADE_BY = "occlum-cc "  # in .comment, before the target's name
TRAMPOLINE_MARK = MADE_BY + "trampolines"
STORES_MARK = "\n# occlum-cc: for memory stores"  # ends a text, or comes before LIBC_MARK
STORES_IDENT = MADE_BY + "stores"
IMPORTED_OFFSET = "imported"  # in the place of @tpoff, for a thread-local variable of a module
PATCHABLE_BODY = ".Lpatchable"  # and a number: where a patch enters the function that it replaces
LABEL_BYTES = b"\x0f\x1f\x84\x1bOCLM"  # with the ID that the rewriter gives every label

# An object of each policy has the format of that number. Each is this line and a zlib stream of
# fields, with a zero byte between them: profile, flags, name, [assembler, for_policy_1,] text.
_MAGIC = b"occlum-asm-%d\n"
_FIELDS = {1: 4, 2: 6}


class Trapped:
    """How many of a file's instructions are outside the policy, and the first of them."""

    def __init__(self, where: str, instruction: str, count: int) -> None:
        self.where = where
        self.instruction = instruction
        self.count = count


class Source:
    """`compiled` says that gcc wrote the text; `optimize`, that proven checks are left out.

    A link may have to make a policy 2 object again for policy 1. So that keeps the flags of its
    `assembler`, and `for_policy_1` is the text to start from, if gcc must write another for it.
    """

    def __init__(
        self, text: str, name: str, profile: str, *, compiled: bool, optimize: bool = True
    ) -> None:
        self.text = text
        self.name = name
        self.profile = profile
        self.compiled = compiled
        self.optimize = optimize
        self.policy = 1
        self.assembler: list[str] = []
        self.for_policy_1 = ""
        self.trapped: Trapped | None = None  # set when it is rewritten

    def as_policy_1(self) -> "Source":
        text = self.for_policy_1 or self.text
        return Source(text, self.name, self.profile, compiled=self.compiled, optimize=self.optimize)

    def pack(self) -> bytes:
        more = ["\n".join(self.assembler), self.for_policy_1] if self.policy == 2 else []
        flags = f"{self.compiled:d}{self.optimize:d}"
        fields = "\0".join([self.profile, flags, self.name, *more, self.text])
        return _MAGIC % self.policy + zlib.compress(fields.encode(errors="surrogateescape"), 1)


def has_stores(text: str) -> bool:
    return text.endswith((STORES_MARK + "\n", STORES_MARK + LIBC_MARK))


def with_stores(text: str) -> str:
    """The text, marked to be instrumented for memory stores whenever it is rewritten."""
    if has_stores(text):
        return text
    end = LIBC_MARK if text.endswith(LIBC_MARK) else "\n"
    return text.removesuffix(end) + STORES_MARK + end


def unpack(data: bytes) -> Source | None:
    """None for another format, and for the several that `ld -r` joins into one section."""
    sources = unpack_all(data)
    return sources[0] if len(sources) == 1 else None


def unpack_all(data: bytes) -> list[Source]:
    """Empty if any part is of another format."""
    sources = []
    while data:
        policy = next((each for each in _FIELDS if data.startswith(_MAGIC % each)), None)
        if policy is None:
            return []
        stream = zlib.decompressobj()
        try:
            fields = stream.decompress(data[len(_MAGIC % policy) :]).decode(
                errors="surrogateescape"
            )
        except zlib.error:
            return []
        parts = fields.split("\0", _FIELDS[policy] - 1)
        if not stream.eof or len(parts) != _FIELDS[policy]:
            return []
        profile, flags, name, *more, text = parts
        source = Source(text, name, profile, compiled=flags[:1] == "1", optimize=flags[1:] == "1")
        if more:
            source.policy, source.for_policy_1 = policy, more[1]
            source.assembler = more[0].splitlines()
        sources.append(source)
        data = stream.unused_data
    return sources
