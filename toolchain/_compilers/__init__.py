"""The compilers that occlum-cc can drive. Whichever is chosen, gcc builds the libraries.

A `Compiler` says which flags it needs, and brings its assembly into the form that gcc 12 writes.
"""

from occlum_verify.toolchain._compilers.gcc import Compiler

VARIABLE = "OCCLUM_CC_COMPILER"


def find(name: str) -> Compiler:
    """`name` is a program on PATH, or a path. The default costs no import and no process."""
    if name in ("", "gcc"):
        return Compiler("gcc")
    from occlum_verify.toolchain._compilers.probe import identify

    return identify(name, VARIABLE)
