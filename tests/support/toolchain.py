"""Builds C and assembly with occlum-cc, in this process."""

import os
from pathlib import Path

from occlum_verify.toolchain._driver import main
from occlum_verify.verifier import verify

PROFILES = ("gs", "mpx")


def occlum_cc(*arguments) -> int:
    """The command's exit status. Its messages go to this process's stderr."""
    return main([os.fspath(argument) for argument in arguments])


def compile_files(sources, output, profile="gs", flags=("-O2",)) -> Path:
    """Builds a program, which is not verified or signed."""
    status = occlum_cc(f"--profile={profile}", *sources, *flags, "-o", output)
    assert status == 0, f"occlum-cc could not build {output}"
    return Path(output)


def compile_c(text, folder, profile="gs", flags=("-O2",), name="program") -> Path:
    """Builds `folder/NAME-PROFILE.elf` from C source text."""
    source = Path(folder, f"{name}.c")
    source.write_text(text)
    return compile_files([source], Path(folder, f"{name}-{profile}.elf"), profile, flags)


def approved(path) -> Path:
    """Returns `path`, having checked that the verifier approves it."""
    report = verify(Path(path).read_bytes())
    assert report.approved, f"{path} was rejected: {report.findings[:3]}"
    return Path(path)
