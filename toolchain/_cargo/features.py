"""Keeps the CPU that a build assumes within the policy, or its program would trap."""

import os
import re
import subprocess

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._cargo import TRIPLE
from occlum_verify.toolchain._tools import BuildError

# The policy has these, or else no code is chosen by them.
_HARMLESS = {
    *("x87", "fxsr", "sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cmpxchg16b"),
    *("lahfsahf", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "aes", "sha"),
    *("pclmulqdq", "adx", "rdrand", "rdseed", "ermsb", "prfchw", "crt-static", "clflushopt"),
    *("xsave", "xsavec", "xsaveopt", "xsaves"),
}


def flags(rustc: str, codegen: list[str]) -> list[str]:
    """What to add to a command that has these -C options."""
    given = [f"-C{each}" for each in codegen if re.match(r"target[-_](cpu|feature)=", each)]
    added = []
    if [each.partition("=")[2] for each in given if "cpu=" in each][-1:] == ["native"]:
        has_avx2 = "avx2" in tools.read_text("/proc/cpuinfo").split()
        added = [f"-Ctarget-cpu=x86-64-v{3 if has_avx2 else 2}"]
    if given:
        command = [rustc, "--print=cfg", f"--target={TRIPLE}", *given, *added]
        every = {**os.environ, "RUSTC_BOOTSTRAP": "1"}  # or it hides the unstable features
        said = subprocess.run(command, env=every, capture_output=True, text=True, check=False)
        if extra := sorted(set(re.findall(r'target_feature="(.*)"', said.stdout)) - _HARMLESS):
            raise BuildError(
                f"{' '.join(given)} lets rustc use {', '.join(extra[:3])} anywhere, and the "
                "sandbox policy forbids that; use at most -Ctarget-cpu=x86-64-v3"
            )
    return added
