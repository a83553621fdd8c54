"""`cargo occlum`: builds an unchanged crate for the sandbox, with the user's own stable Rust.

cargo does the building, with this package in the place of rustc and of the linker. rustc also
writes each object's assembly, a library carries that along, and the link swaps the objects for it.
"""

TRIPLE = "x86_64-unknown-linux-musl"
LIBRARIES = f"lib/rustlib/{TRIPLE}/lib"  # in a sysroot
NAME = "cargo-occlum"

# What the command tells the tools that cargo runs.
GRANTS = "CARGO_OCCLUM_GRANTS"
JOBS = "CARGO_OCCLUM_JOBS"


def main() -> int:
    from occlum_verify.toolchain._cargo import command

    return command.main()
