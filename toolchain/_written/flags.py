"""Stands in for `popf`, which the policy forbids because it can set the trap flag."""

from occlum_verify.toolchain._written.lines import Line

POPF = ("\tpopf", "\tpopfq")

_TRAP_AND_ALIGNMENT, _DIRECTION = 0x40100, 0x400
# The addition overflows if the overflow flag, by then bit 3, was set. sahf sets the other five.
_CODE = f"""\
\tlea\t-128(%rsp),%rsp
\tpush\t%rax
\tmov\t136(%rsp),%eax
\ttest\t${_TRAP_AND_ALIGNMENT},%eax
\tjz\t.Lpopf#a
\tud2
.Lpopf#a:
\tcld
\ttest\t${_DIRECTION},%eax
\tjz\t.Lpopf#b
\tstd
.Lpopf#b:
\trol\t$8,%ax
\tand\t$8,%al
\tadd\t$0x78,%al
\tsahf
\tpop\t%rax
\tlea\t136(%rsp),%rsp"""


def without_popf(lines: list[Line]) -> list[Line]:
    result = []
    for index, line in enumerate(lines):
        is_popf = line.origin and line.text in POPF
        result += line.saying(*_CODE.replace("#", str(index)).split("\n")) if is_popf else [line]
    return result
