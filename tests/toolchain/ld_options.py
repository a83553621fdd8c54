"""Every option that `ld --help` lists for x86-64, in each of its spellings, with values to try."""

import re
import subprocess
from pathlib import Path

FILES = {
    "symbols": "main\n",
    "versions": "{ global: main; local: *; };\n",
    "list": "{ main; };\n",
    "empty": "",
    "aliases.ld": "other = twice;\n",
    "layout.ld": "SECTIONS { . = 0x400000; .other : { *(.text) } }\n",
}
QUESTIONS = ("--help", "--version", "--target-help", "--print-sysroot")  # these link nothing
_ADDRESSES = ["0", "0x1000", "0x400000", "0x80000000"]
_SYMBOLS = ["main", "_start", "twice", "absent"]

# By option, or else by the name that the help gives its value.
_VALUES = {
    "-a": ["archive", "shared", "default"],
    "-assert": ["definitions"],
    "-e": [*_SYMBOLS, "0"],
    "--entry": _SYMBOLS,
    "-m": ["elf_x86_64", "elf_i386", "elf32_x86_64"],
    "-O": ["1"],
    "--build-id": ["sha1", "none"],
    "--ctf-share-types": ["share-duplicated"],
    "--defsym": ["other=twice", "other=0x1234"],
    "--demangle": ["auto"],
    "--dependency-file": ["written"],
    "--dynamic-list": ["list"],
    "--export-dynamic-symbol-list": ["list"],
    "--hash-style": ["sysv", "gnu", "both"],
    "--orphan-handling": ["place", "warn", "error", "discard"],
    "--out-implib": ["written"],
    "--package-metadata": ["{}"],
    "--retain-symbols-file": ["symbols"],
    "--script": ["aliases.ld", "layout.ld"],
    "--section-start": [f"{s}={a}" for s in (".text", ".rodata", "table") for a in _ADDRESSES],
    "--unique": [".text", ".data", ".tdata", ".init_array", ".fini_array", ".rela.*", "*"],
    "--unresolved-symbols": ["ignore-all", "report-all"],
    "--version-exports-section": ["word"],
    "--version-script": ["versions"],
    "-dT": ["empty"],
    "-T": ["aliases.ld", "layout.ld"],
    "-z call-nop": ["prefix-addr", "suffix-nop"],
    "-z start-stop-visibility": ["default", "hidden"],
    "ADDRESS": _ADDRESSES,
    "ARCH": ["i386:x86-64"],
    "COUNT": ["1", "100"],
    "FILE": ["empty"],
    "FILE/DIR": ["written"],
    "LIBNAME": ["twice"],
    "NUMBER": ["1"],
    "SIZE": ["1", "16", "4096", "0x200000"],
    "SYMBOL": _SYMBOLS,
    "TARGET": ["elf64-x86-64", "elf32-i386", "binary", "srec"],
}
_SPELLING = re.compile(r"(-z [\w-]+|-[^\s=\[]+)( ?\[?=| |)[<\[]*([^\s>\]]*)")


def write_files(folder: Path) -> None:
    for name, text in FILES.items():
        (folder / name).write_text(text)


def listed(*, every_use: bool = True) -> list[list[str]]:
    """The words of each option. Without `every_use`, one spelling and value stand for all."""
    text = subprocess.check_output(["ld", "--help"], text=True)
    common, *emulations = re.split(r"^(?=\w+: *$)", text, flags=re.MULTILINE)
    ours = [each for each in emulations if each.startswith(("Options", "elf_x86_64"))]
    found = {}
    for line in re.findall(r"^  (-.*)", "".join([common, *ours]), flags=re.MULTILINE):
        spellings = re.split(r"  +| (?=[A-Z][a-z])", line)[0].split(", ")
        uses = [tuple(words) for each in spellings for words in _uses(each)]
        found.update(dict.fromkeys(uses if every_use else uses[-1:]))
    return [list(words) for words in found if words[0] not in QUESTIONS]


def _uses(spelling: str) -> list[list[str]]:
    if spelling.startswith("-z x86-64-"):
        return [["-z", f"x86-64-{level}"] for level in ("baseline", "v2", "v3", "v4")]
    name, joint, value = _SPELLING.match(spelling).groups()
    if "|" in value:
        values = value.split("|")
    else:
        values = _VALUES.get(name) or _VALUES.get(value, ["word"] if value or "=" in joint else [])
    bare = [name] if not values or "[=" in joint else []
    given = [name + ("=" if "=" in joint else " ") + each for each in values]
    return [each.split() for each in bare + given]
