"""Brings the assembly that LLVM writes, for clang or rustc, into the form that gcc writes.

Jump tables stay as they are: the rewriter takes each for the table of a computed goto.
"""

import os
import re
from collections.abc import Callable

from occlum_verify.toolchain._source import LLVM_MARK

_Changes = list[tuple[str, str, str | Callable[[re.Match[str]], str]]]

_NAME = r"[\w.$]+"
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_REST = r"[^\n]*"
_INLINE = re.compile(r"\n\t#APP(\n.*?)\t#NO_APP(?=\n)", re.DOTALL)
_FIRST_FUNCTION = re.compile(r"\n\.Lfunc_end\d+:\n\t\.size\t([^\n]+), \.Lfunc_end")
_FILE = re.compile(rf"\n\t\.file\t(\d+) ({_STRING})(?: ({_STRING}))?{_REST}")
_TLS_CALL = r"\n(?:\t(?:data16|rex64)\n)*\tcallq\t\*?__tls_get_addr@" + _REST


def _file(match: re.Match[str]) -> str:
    """Before DWARF 5, which alone has a file 0, `as` takes no folder beside the name."""
    number, first, second = match.groups()
    if number == "0" or not second:
        return f"\n\t.file {number} {first} {second or ''}".rstrip()
    return f'\n\t.file {number} "{os.path.join(first[1:-1], second[1:-1])}"'


def _unquoted(match: re.Match[str]) -> str:
    return re.sub(rf'"({_NAME})"', r"\1", match[0])


# Each is tried if its first field is in the text. A pattern starts with its line's newline.
_DIRECTIVES: _Changes = [
    ("@llvm_", r"(\n\t\.section\t[^\n]*,)@llvm_\w+", r"\1@progbits"),
    ("\t.addrsig", r"\n\t\.addrsig.*", ""),
    ("\t.cg_profile", r"\n\t\.cg_profile.*", ""),
    ("\t.file\t", _FILE.pattern, _file),
    ("\t.loc\t", r"\n\t\.loc\t", "\n\t.loc "),
    ("\t.prefalign", r"\n\t\.prefalign\t(\d+),.*", r"\n\t.p2align\t\1"),
]
_GENERATED: _Changes = [  # and these are not for what was written by hand
    ("\t#", r"\n\t#.*", ""),
    ("\t.p2align\t4", r"\n\t\.p2align\t4(?:, 0x90)?(?=\n\.LBB)", "\n\t.p2align 4,,10"),
    (
        '"',
        r'\n(?!\t\.(?:asci|section|file|ident|base64))[^\n"]*"' + _REST,
        _unquoted,
    ),
    (" = ", rf"\n({_NAME}|{_STRING}) = ", r"\n\t.set\t\1, "),
    ("\n.set ", r"\n\.set ", "\n\t.set\t"),
    ("\n.symver ", r"\n\.symver ", "\n\t.symver\t"),
    ("\tud1", r"\n\tud1[lq]\t.*", "\n\tud2"),
    # A static program needs neither the GOT for a call, nor a call for a thread's variable.
    (
        "@TLSGD",
        rf"(?:\n\tdata16)?\n\tleaq\t({_NAME})@TLSGD\(%rip\), %rdi{_TLS_CALL}",
        r"\n\tmovq\t%fs:0, %rax\n\tleaq\t\1@TPOFF(%rax), %rax",
    ),
    ("@TLSLD", rf"\n\tleaq\t{_NAME}@TLSLD\(%rip\), %rdi{_TLS_CALL}", "\n\tmovq\t%fs:0, %rax"),
    ("@TLSLD", r"(\n\t[a-z][^\n@]*)@DTPOFF", r"\1@TPOFF"),
    ("\tcallq\t*", rf"\n\tcallq\t\*({_NAME})@GOTPCREL\(%rip\)", r"\n\tcallq\t\1@PLT"),
    ("\tjmpq\t*", rf"\n\tjmpq\t\*({_NAME})@GOTPCREL\(%rip\)", r"\n\tjmp\t\1@PLT"),
    # At -O0, clang 23's __builtin_setjmp clears another register than it means to.
    (
        "\trdsspq",
        r"\n\txorq\t(%\w+), \1((?:\n\t?\.(?:loc|Ltmp).*)*\n\trdsspq\t(%\w+))",
        r"\n\txorq\t\3, \3\2",
    ),
    # __builtin_longjmp pops a count's low byte, and then loops. The rewriter pops it all at once.
    ("\tincsspq", r"(\n\tincsspq\t%\w+\n(?:\t?\..*\n)*\t)shrq\t\$8,", r"\1andq\t$0,"),
    # It then enters another function's frame, and says nothing of that.
    (
        "\tincsspq",
        r"(\n\tmovq\t.*, %rsp)((?:\n\t?\.(?:loc|Ltmp).*)*\n\tjmpq\t\*%\w+)",
        r"\1\n\t.cfi_remember_state\n\t.cfi_def_cfa %rbp, 16\2\n\t.cfi_restore_state",
    ),
]


def normalise(text: str) -> str:
    """The result is for a `Source` that is `compiled`."""
    text = _with_named_functions(_changed("\n" + text, _DIRECTIVES))
    head, module, text = _split_module_assembly(text)
    parts = _INLINE.split(text)  # what was written by hand is at the odd places
    whole = _changed("\n\0".join([head, *parts[::2]]), _GENERATED)
    compiled = _without_conditional_weak_calls(_with_every_file(whole)).split("\n\0")
    out = [LLVM_MARK, compiled[0]]
    if module:  # it may end in any section
        out.append(f"\n#APP{module}\n#NO_APP\n\t.text")
    out.append(compiled[1])
    files = dict(re.findall(rf"\n\t\.file (\d+) (?:{_STRING} )?({_STRING})", whole))
    place = ""
    for before, written, after in zip(compiled[1:], parts[1::2], compiled[2:], strict=False):
        if (at := before.rfind("\n\t.loc ")) >= 0:
            number, line = before[at : at + 40].split()[1:3]
            place = f"\n# {line} {files[number]} 1" if number in files and line != "0" else ""
        if written.strip():
            end = '# 0 "" 2\n' if place else ""
            out.append(f"\n#APP{place}{written}{end}#NO_APP\n")
        out.append(after)
    return "".join(out)


def _with_named_functions(text: str) -> str:
    """A private function, such as one that LLVM merged from others, is named like a mere label."""
    names = set(re.findall(rf"\n\t\.type\t(\.L{_NAME}),@function", text))

    def renamed(match: re.Match[str]) -> str:
        return "__private" + match[0] if match[0] in names else match[0]

    return re.sub(rf"{_STRING}|(?<![\w.])\.L{_NAME}", renamed, text) if names else text


def _split_module_assembly(text: str) -> tuple[str, str, str]:
    """Assembly from outside any function has no marks, but comes first, between blank lines."""
    start = text.find("\n", text.find("\n\t.file\t") + 1)
    if not text.startswith("\n\n", start):
        return "", "", text
    first = _FIRST_FUNCTION.search(text)
    end = text.rfind("\n\n", start, text.find(f"\n{first[1]}:\n")) if first else len(text) - 1
    return text[:start], text[start:end], text[end:]


def _changed(text: str, changes: _Changes) -> str:
    present = [each for each in changes if each[0] in text]
    for _, pattern, change in present:
        text = re.sub(pattern, change, text)
    return text


def _with_every_file(text: str) -> str:
    """In DWARF 5, LLVM may speak of file 1 when it has named only file 0."""
    if "\n\t.file 0 " not in text:
        return text
    before, named, after = text.partition("\n\t.file 1 ")
    return before.replace("\n\t.loc 1 ", "\n\t.loc 0 ") + named + after


def _without_conditional_weak_calls(text: str) -> str:
    """A weak function may be missing, so its address is loaded, and a branch cannot do that."""
    weak = set(re.findall(r"\n\t\.weak\t(.*)", text))

    def around(match: re.Match[str]) -> str:
        if match[2] not in weak:
            return match[0]
        yes, no = f".Lweak{match.start()}", f".Lstrong{match.start()}"
        return f"\n\t{match[1]}\t{yes}\n\tjmp\t{no}\n{yes}:\n\tjmp\t{match[2]}@PLT\n{no}:"

    return re.sub(rf"\n\t(j(?!mp)\w+)\t(?!\.L)({_NAME})(?:@PLT)?", around, text) if weak else text
