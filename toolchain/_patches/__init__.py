"""Patchable functions, and the patches that replace them. toolchain/patches/ is the running half.

A file with such a function is compiled again, so that no caller knows anything of it (`gcc`,
`clang`), and the function gets an entry that can lead elsewhere (`entries`). A patch is compiled
in the same way, and its link describes what it replaces (`link`).
"""

MARK = "__patchable_function_entries"  # in the assembly of a file that uses the macro
NOPS = 23  # as in <occlum/patch.h>
SECTION = "occlum_patchable"  # a record for each function; ld defines __start_ and __stop_ for it
RECORD = 16
TABLE = "__occlum_patch_table"
NOT_IN_MPX = "patches are not supported in the mpx profile, which has no modules; use gs"
