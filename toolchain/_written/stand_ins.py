"""Code that stands in for two kinds of instruction that only people write.

The policy forbids `popf`, which can set the trap flag. `jrcxz` and `loop` reach only 128 bytes, and
guards make code longer.
"""

from occlum_verify.toolchain._written.lines import Line

_TRAP_AND_ALIGNMENT, _DIRECTION = 0x40100, 0x400
# The addition overflows if the overflow flag, by then bit 3, was set. sahf sets the other five.
_POPF = f"""\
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


def replaced(lines: list[Line]) -> list[Line]:
    result = []
    for index, line in enumerate(lines):
        if line.origin and line.text in ("\tpopf", "\tpopfq"):
            result += line.saying(*_POPF.replace("#", str(index)).split("\n"))
        elif line.origin and line.text.startswith(("\tjrcxz\t", "\tjrcxz ", "\tloop")):
            far, near = f".Lfar{index}", f".Lnear{index}"
            result += line.saying(f"\t{line.word}\t{far}", f"\tjmp\t{near}", far + ":")
            result += line.saying(f"\tjmp\t{line.rest}", near + ":")
        else:
            result.append(line)
    return result
