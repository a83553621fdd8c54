"""Sends through a memory store each access whose pointer may be one of a store's.

Such a pointer is above `__occlum_store_limit`. The code keeps its shape and compares a register
with that limit before it first uses it in an address. A failed check goes on in a twin of the
code that follows, where the library under toolchain/stores translates each address.

Needs: no `push` or `pop`; addresses of the stack and of data cut to 32 bits; `Block.bias`.
Gives: in a unit that `has_stores`, no access can take a store's pointer for an offset, and every
system call goes to the library. Its calls of the library are as a `syscall` to later passes.
"""

from occlum_verify.toolchain._ir.unit import Program


def run(program: Program) -> None:
    for unit in program.units:
        if unit.has_stores:
            from occlum_verify.toolchain._passes.stores.twins import instrument

            instrument(unit)
