"""Finds the return sites of a policy 2 program: what follows each call that a path reaches."""

from collections.abc import Iterable, Iterator

from occlum_verify.crosscheck._libraries import capstone

_DEAD_ENDS = ("jmp", "ljmp", "ret", "retf", "retfq", "iretq", "ud0", "ud1", "ud2", "hlt", "int3")
_AT_ONCE = 8  # instructions
_DECODER = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


def return_sites(code: bytes, start: int, labels: Iterable[int]) -> set[int]:
    """`code` lies at `start`. A site that lies past its end is among them."""
    sites: set[int] = set()
    seen: set[int] = set()
    pending = list(labels)
    while pending:
        for address, end, name, operand in _instructions(code, start, pending.pop()):
            if address in seen:
                break
            seen.add(address)
            if name.startswith(("j", "call", "loop")) and operand.startswith("0x"):
                pending.append(int(operand, 16))
            if name == "call":
                sites.add(end)
            elif name in _DEAD_ENDS:
                break
    return sites


def _instructions(code: bytes, start: int, address: int) -> Iterator[tuple[int, int, str, str]]:
    """One after another, until the code ends or cannot be decoded."""
    while 0 <= (at := address - start) < len(code):
        some = list(_DECODER.disasm_lite(code[at : at + 15 * _AT_ONCE], address, _AT_ONCE))
        if not some:
            return
        for _, size, mnemonic, operand in some:
            yield address, address + size, mnemonic.split()[-1], operand
            address += size
