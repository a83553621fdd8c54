"""Small sandbox programs for tests: assembly text in, ELF bytes out.

    build("confine rcx,ecx; mov (%rcx),%rax", "gs")     one program
    build_many(snippets, "mpx")                         thousands, with one run of `as`
    wrap(LABEL + UD2, "gs")                             code bytes that you already have
    image = Image.of(code, "gs"); image.data.flags = RWX; bytes(image)      any header field

A snippet is AT&T assembly. It starts after the label at the entry point, `_start`, and is followed
by `trap: ud2`. `data` is the first of DATA_SIZE bytes of data. It may use these macros:

    cfi_label [id]                  a label
    mem_guard m                     the two MPX checks of the address m
    cfi_guard r,r32[,s,s32]         all of the guard but its transfer; the scratch is %r11
    confine r,r32                   bring a register to near(0,0)
    return                          pop %r10, and a guarded jump to it
    control r,r32                   make a register control, in "gs2" and "vault" only
    vault r,r32                     all of the vault guard but its mov, in "vault" only

A profile is "mpx" or "gs", under policy 1, or "gs2", which is "gs" under policy 2, or "vault",
which is "gs2" with a note that asks for a vault.
"""

import re
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

PROFILES = {"mpx": 1, "gs": 2}
NOTES = {"mpx": (1, 1), "gs": (1, 2), "gs2": (2, 2), "vault": (2, 2)}
PAGE = 0x1000
CODE, DATA, DATA_SIZE = 0x1000, 0x20000, 0x2000
MAGIC = bytes.fromhex("0f1f841b")
LABEL = MAGIC + bytes(4)
BRANCH = 1 << 31
UD2 = bytes.fromhex("0f0b")

PT_NULL, PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 0, 1, 2, 3, 4, 6, 7
PT_GNU_STACK, PT_GNU_RELRO = 0x6474E551, 0x6474E552
X, W, R = 1, 2, 4
RX, RW, RWX = R | X, R | W, R | W | X

_SHARED_MACROS = r"""
.macro cfi_label id=0
  .byte 0x0f, 0x1f, 0x84, 0x1b
  .long \id
.endm
.macro mem_guard address:vararg
  bndcl \address, %bnd0
  bndcu \address, %bnd0
.endm
.macro return
  pop %r10
  cfi_guard r10, r10d
  jmp *%r10
.endm
"""
MACROS = {
    "mpx": _SHARED_MACROS
    + r"""
.macro cfi_guard r, r32, s=r11, s32=r11d
  mov (%\r), %\s
  bndcl %\s, %bnd1
  bndcu %\s, %bnd1
.endm
.macro confine r, r32
  mem_guard (%\r)
.endm
""",
    "gs": _SHARED_MACROS
    + r"""
.macro cfi_guard r, r32, s=r11, s32=r11d
  mov $0xe47be0f1, %\s32
  add %gs:(%\r32), %\s32
  jne 7777f
  confine \r, \r32
.endm
.macro confine r, r32
  mov %\r32, %\r32
  add %gs:0x10000, %\r
.endm
""",
}
MACROS["gs2"] = (
    MACROS["gs"]
    + r"""
.macro control r, r32
  and $-8, %\r32
  add %gs:0x10008, %\r
.endm
"""
)
MACROS["vault"] = (
    MACROS["gs2"]
    + r"""
.macro vault r, r32
  mov %\r32, %\r32
  add %gs:0x10010, %\r
.endm
"""
)

_STATEMENT = r"(?:^|(?<=[;:])(?<!%.s:))[ \t]*"
_DEFINITION = re.compile(rf"{_STATEMENT}([A-Za-z_]\w*):", re.MULTILINE)
_WORD = re.compile(rf"({_STATEMENT})?(?<![\w%.\\])([A-Za-z_]\w*)(:?)", re.MULTILINE)
_BATCH = 10_000  # snippets per object file, well below ELF's 65,280 sections


class AssemblyError(Exception):
    """A snippet did not assemble; the message quotes it."""


@dataclass(frozen=True)
class Assembled:
    code: bytes
    symbols: dict[str, int]  # the address of each named label in the snippet


def assemble_with_symbols(
    snippets: Sequence[str], profile: str, *, data_address: int = DATA, bare: bool = False
) -> list[Assembled]:
    """Assemble each snippet on its own. With `bare`, add no label before it and no ud2 after."""
    results: list[Assembled] = []
    for start in range(0, len(snippets), _BATCH):
        results += _assemble_batch(snippets[start : start + _BATCH], profile, data_address, bare)
    return results


def assemble_many(
    snippets: Sequence[str], profile: str, *, data_address: int = DATA, bare: bool = False
) -> list[bytes]:
    done = assemble_with_symbols(snippets, profile, data_address=data_address, bare=bare)
    return [one.code for one in done]


def assemble(snippet: str, profile: str, *, data_address: int = DATA, bare: bool = False) -> bytes:
    return assemble_many([snippet], profile, data_address=data_address, bare=bare)[0]


def build_many(snippets: Sequence[str], profile: str) -> list[bytes]:
    return [wrap(code, profile) for code in assemble_many(snippets, profile)]


def build(snippet: str, profile: str = "gs") -> bytes:
    return build_many([snippet], profile)[0]


def build_in_pieces(snippet: str, profile: str = "gs2") -> bytes:
    """A program with the table of `marked_table`."""
    (built,) = assemble_with_symbols([snippet], profile)
    image = Image.of(built.code, profile)
    image.add_pieces(marked_table(built.symbols), profile)
    return bytes(image)


def wrap(code: bytes, profile: str = "gs", **options) -> bytes:
    """An ELF file around `code`. The options are those of `Image.of`."""
    return bytes(Image.of(code, profile, **options))


def _unit(number: int, snippet: str, data_address: int, bare: bool) -> str:
    """One snippet in a section of its own, with its labels made private to it.

    `data` is defined from the section's start, so no linker is needed.
    """
    text = f"_start:\n{snippet}\n" if bare else f"_start: cfi_label\n{snippet}\ntrap: ud2\n"
    names = {*_DEFINITION.findall(text), "data"}

    def private(word: re.Match[str]) -> str:
        before, name, colon = word.groups()
        if name not in names or (before is not None and not colon):  # the latter is a mnemonic
            return word[0]
        for_guards = "7777: " if name == "trap" and colon else ""
        return f"{before or ''}{for_guards}s{number}.{name}{colon}"

    return (
        f'.section .s{number},"ax"; .att_syntax; .code64; '
        f".set s{number}.data, s{number}._start + {data_address - CODE}\n"
        + _WORD.sub(private, text)
    )


def _assemble_batch(
    snippets: Sequence[str], profile: str, data_address: int, bare: bool
) -> list[Assembled]:
    units = [_unit(n, snippet, data_address, bare) for n, snippet in enumerate(snippets)]
    source = MACROS[profile] + "".join(f'# 1 "s{n}"\n{unit}' for n, unit in enumerate(units))
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "batch.o")
        run = subprocess.run(
            ["as", "--64", "-o", output], input=source, capture_output=True, text=True
        )
        if run.returncode:
            blamed = dict.fromkeys(re.findall(r"^s(\d+):\d+: Error", run.stderr, re.MULTILINE))
            quoted = "".join(f"\ns{n}: {snippets[int(n)]}" for n in blamed)
            raise AssemblyError(run.stderr[:4000] + quoted[:4000])
        return _split_object(output.read_bytes(), snippets)


def _split_object(file: bytes, snippets: Sequence[str]) -> list[Assembled]:
    def text(table: bytes, at: int) -> str:
        return table[at : table.index(0, at)].decode()

    table_at, count, names_index = struct.unpack_from("<Q12xHH", file, 40)
    headers = list(struct.iter_unpack("<I20xQQ24x", file[table_at : table_at + 64 * count]))
    bodies = [file[offset : offset + size] for _, offset, size in headers]
    sections = {text(bodies[names_index], h[0]): b for h, b in zip(headers, bodies, strict=True)}
    results = []
    for number, snippet in enumerate(snippets):
        if f".rela.s{number}" in sections:
            raise AssemblyError(f"an undefined symbol or an absolute reference in: {snippet}")
        results.append(Assembled(sections[f".s{number}"], {}))
    for name_at, value in struct.iter_unpack("<I4xQ8x", sections[".symtab"]):
        if found := re.fullmatch(r"s(\d+)\.(\w+)", text(sections[".strtab"], name_at)):
            results[int(found[1])].symbols[found[2]] = CODE + value
    return results


def note(description: bytes, owner: bytes = b"Occlum\0", kind: int = 1, align: int = 4) -> bytes:
    """One entry of a PT_NOTE segment."""
    head = struct.pack("<III", len(owner), len(description), kind) + owner
    return _pad(_pad(head, align) + description, align)


def policy_note(profile: str | int, version: int | None = None, *, pieces: bool = False) -> bytes:
    usual, number = NOTES.get(profile, (1, profile))
    flags = (profile == "vault") | pieces << 1
    more = struct.pack("<I", flags) if flags else b""
    return note(struct.pack("<II", _given(version, usual), number) + more)


def piece_table(starts: Sequence[int], fields: Sequence[int] = (), version: int = 1) -> bytes:
    """Offsets count from the code's start. A branch's field has the bit BRANCH."""
    words = [version, len(starts), len(fields), *starts, *fields]
    return struct.pack(f"<{len(words)}I", *words)


def marked_table(symbols: dict[str, int]) -> bytes:
    """The table that a snippet's own labels describe. A piece starts at 0 and at each `piece*`.

    A `branch*` or a `field*` stands just after a 4-byte field, and a `field*_N` N bytes later.
    """
    starts, fields = {0}, []
    for name, address in symbols.items():
        if name.startswith("piece"):
            starts.add(address - CODE)
        elif name.startswith(("branch", "field")):
            at = address - CODE - 4 - int(name.partition("_")[2] or 0)
            fields.append(at | BRANCH * name.startswith("branch"))
    return piece_table(sorted(starts), sorted(fields, key=lambda each: each & ~BRANCH))


def _pad(content: bytes, multiple: int) -> bytes:
    return content + bytes(-len(content) % multiple)


@dataclass(eq=False)
class Segment:
    """A program header and its bytes. A field left as None takes the value that is correct."""

    type: int
    flags: int = R
    vaddr: int = 0
    content: bytes = b""
    memsz: int | None = None
    filesz: int | None = None
    offset: int | None = None
    paddr: int | None = None
    align: int = PAGE


@dataclass
class Image:
    """An ELF file that is open to any edit. `bytes(image)` lays it out."""

    code: Segment
    data: Segment
    note: Segment
    segments: list[Segment]  # the program headers, in order; at first the three above
    magic: bytes = b"\x7fELF"
    ei_class: int = 2
    ei_data: int = 1
    ei_version: int = 1
    ei_osabi: int = 0
    e_type: int = 3
    e_machine: int = 62
    e_version: int = 1
    e_entry: int = CODE
    e_phoff: int = 64
    e_shoff: int = 0
    e_flags: int = 0
    e_ehsize: int = 64
    e_phentsize: int = 56
    e_phnum: int | None = None
    e_shentsize: int = 64
    e_shnum: int = 0
    e_shstrndx: int = 0
    tail: bytes = field(default=b"", repr=False)  # appended to the file

    @classmethod
    def of(
        cls,
        code: bytes,
        profile: str = "gs",
        *,
        data: bytes = bytes(16),
        data_address: int | None = None,
        data_size: int = DATA_SIZE,
        **header,
    ) -> "Image":
        """Code at CODE; data at DATA, or a guard past the code if the code is too long for that."""
        if data_address is None:
            code_end = CODE + len(code)
            data_address = max(DATA, code_end + -code_end % PAGE + PAGE)
        parts = [
            Segment(PT_LOAD, RX, CODE, code),
            Segment(PT_LOAD, RW, data_address, data, max(data_size, len(data))),
            Segment(PT_NOTE, R, 0, policy_note(profile), align=4),
        ]
        return cls(*parts, segments=parts, **header)

    def add_pieces(self, table: bytes, profile: str = "gs2") -> Segment:
        """Asks for shuffling in the note, and puts the table in a last PT_LOAD."""
        end = max(s.vaddr + _given(s.memsz, len(s.content)) for s in self.segments)
        self.segments.append(Segment(PT_LOAD, R, end + -end % PAGE, table))
        self.note.content = policy_note(profile, pieces=True)
        return self.segments[-1]

    def __bytes__(self) -> bytes:
        file = bytearray(64 + 56 * len(self.segments))
        for number, segment in enumerate(self.segments):
            file += bytes((segment.vaddr - len(file)) % (PAGE if segment.type == PT_LOAD else 8))
            struct.pack_into(
                "<IIQQQQQQ",
                file,
                64 + 56 * number,
                segment.type,
                segment.flags,
                _given(segment.offset, len(file)),
                segment.vaddr,
                _given(segment.paddr, segment.vaddr),
                _given(segment.filesz, len(segment.content)),
                _given(segment.memsz, len(segment.content)),
                segment.align,
            )
            file += segment.content
        struct.pack_into(
            "<4sBBBB8xHHIQQQIHHHHHH",
            file,
            0,
            *(self.magic, self.ei_class, self.ei_data, self.ei_version, self.ei_osabi),
            *(self.e_type, self.e_machine, self.e_version, self.e_entry, self.e_phoff),
            *(self.e_shoff, self.e_flags, self.e_ehsize, self.e_phentsize),
            _given(self.e_phnum, len(self.segments)),
            *(self.e_shentsize, self.e_shnum, self.e_shstrndx),
        )
        return bytes(file + self.tail)


def _given(value: int | None, default: int) -> int:
    return default if value is None else value
