"""How many bytes an instruction accesses through its operand, and whether it writes them."""

import re

from occlum_verify.toolchain._ir.insn import Insn, Unsupported
from occlum_verify.toolchain._ir.isa import SUFFIX_WIDTH
from occlum_verify.toolchain._ir.operands import Register

_WHOLE, _HALF, _QUARTER, _EIGHTH = -1, -2, -4, -8  # of the widest vector register that is named

# The first pattern that matches a mnemonic, without AVX's `v`, decides.
_FIXED = [
    (re.compile(pattern), size)
    for pattern, size in (
        ("fx(save|rstor)(64|q)?", 512),
        ("fn?save|frstor", 108),
        ("fn?stenv|fldenv", 28),
        ("fldt|fstpt|fbld|fbstp", 10),
        ("fn?st[cs]w|fldcw", 2),
        ("fi(ld|stp|sttp)(ll|q)", 8),
        ("fi(ld|st|stp|sttp|add|subr?|mul|divr?|comp?)l", 4),
        ("fi(ld|st|stp|sttp|add|subr?|mul|divr?|comp?)s?", 2),
        ("f(ld|st|stp|add|subr?|mul|divr?|comp?)l", 8),
        ("f(ld|st|stp|add|subr?|mul|divr?|comp?)s?", 4),
        ("set[a-z]+|clflush|mov[sz]x?b[wlq]?|crc32b", 1),
        ("mov[sz]x?w[lq]?|crc32w", 2),
        ("movslq|movsxd|crc32l|(ld|st)mxcsr", 4),
        ("cmpxchg8b|crc32q", 8),
        ("cmpxchg16b", 16),
    )
]
_VECTOR = [
    (re.compile(pattern), size)
    for pattern, size in (
        ("p(insr|extr|broadcast)b", 1),
        ("p(insr|extr|broadcast)w", 2),
        ("p(insr|extr|broadcast)d|movd|(insert|extract)ps|cvtt?ss2s[id][lq]?|cvtsi2s[sd]l?", 4),
        ("p(insr|extr|broadcast)q|movq|mov[lh]p[sd]|cvtt?sd2s[is][lq]?|cvtsi2s[sd]q", 8),
        ("cvtpi2p[sd]|cvtt?ps2pi", 8),
        ("(insert|extract|broadcast)[fi]128|cvtt?pd2(pi|dqx|psx)", 16),
        ("cvtt?pd2(dq|ps)y", 32),
        ("pmov[sz]x(bw|wd|dq)|cvt(dq|ps)2pd|cvtph2ps|cvtps2ph", _HALF),
        ("pmov[sz]x(bd|wq)", _QUARTER),
        ("pmov[sz]xbq", _EIGHTH),
        ("[^p].*ss", 4),
        ("[^p].*sd", 8),
        (".*", _WHOLE),
    )
]
_BY_COUNT = re.compile("ps(ll|rl|ra)[wdq]")
_INTEGER = re.compile(
    "(mov|movbe|movnti|add|adc|sub|sbb|and|or|xor|cmp|test|inc|dec|neg|not|i?mul|i?div|xchg|xadd"
    "|cmpxchg|bt[src]?|bs[fr]|(pop|lz|tz)cnt|sh[lr]d|(?P<shift>s[ah][lr]|r[oc][lr]))"
    "(?P<suffix>[bwlq])?"
)
_READS_LAST = re.compile(
    "(cmp|test|bt|i?mul|i?div)[bwlq]?|v?ldmxcsr|clflush|f(?!i?st|nst|bstp|[nx]?save).*"
)


def size_of(insn: Insn) -> int:
    name = insn.mnemonic
    plain = name.removeprefix("v")
    registers = [each for each in insn.operands if isinstance(each, Register)]
    widths = [{"mm": 8, "xm": 16, "ym": 32}.get(each.name[:2], 0) for each in registers]
    for pattern, size in _FIXED:
        if pattern.fullmatch(plain):
            return size
    if any(widths) or plain.startswith("cvt"):
        return _of_vector(plain, max(widths, default=0))
    general = [each.width for each in registers]
    if match := _INTEGER.fullmatch(name):
        if match["suffix"]:
            return SUFFIX_WIDTH[match["suffix"]] // 8
        general = [] if match["shift"] else general
    if not general or name in ("movsx", "movzx", "crc32"):
        raise Unsupported(f"a memory store needs the size of this access; give {name} a suffix")
    return general[-1] // 8


def _of_vector(name: str, widest: int) -> int:
    if _BY_COUNT.fullmatch(name):
        return min(widest, 16)
    if (name == "movddup" and widest == 16) or (name.startswith("punpckl") and widest == 8):
        return widest // 2
    size = next(size for pattern, size in _VECTOR if pattern.fullmatch(name))
    return size if size > 0 else widest // -size


def is_atomic(insn: Insn) -> bool:
    return "lock" in insn.prefixes or insn.op == "xchg"


def writes(insn: Insn) -> bool:
    is_last = insn.operands[-1] is insn.memory
    return is_atomic(insn) or (is_last and not _READS_LAST.fullmatch(insn.mnemonic))
