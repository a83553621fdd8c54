"""Register numbers: 0 to 15 are the general registers, in encoding order."""

RSP, RBP, RSI, RDI, R13, R15 = 4, 5, 6, 7, 13, 15
RIP = 16  # only ever the base of a memory operand
UNKNOWN = 17  # a term of which nothing is ever known
NONE = 18


def canonical(base: int, index: int, scale: int) -> tuple[int, int, int]:
    """One spelling for all that equal `base + index*scale`, so that a fact is found again."""
    if index == NONE:
        return base, NONE, 1
    if base == index:
        base, scale = NONE, scale + 1
    if scale == 1 and index < base:
        base, index = index, base
    return base, index, scale
