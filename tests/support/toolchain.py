"""Builds C and assembly with occlum-cc, in this process.

A `profile` is mpx, gs with whichever policy occlum-cc chooses, or gs1 or gs2 to ask for one.
"""

import os
from pathlib import Path

from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._driver import main
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import SECTION, Source, unpack
from occlum_verify.toolchain._target import BY_PROFILE, GS_2, Target, choose
from occlum_verify.toolchain._tools import Scratch
from occlum_verify.verifier import verify

PROFILES = ("gs2", "gs1", "mpx")


def choice(profile) -> list[str]:
    """occlum-cc's options."""
    name = profile.rstrip("12")
    return [f"--profile={name}", *([f"--policy={profile[-1]}"] if name != profile else [])]


def target(profile) -> Target:
    name = profile.rstrip("12")
    return choose(name, int(profile[-1]) if name != profile else None)


def occlum_cc(*arguments) -> int:
    """The command's exit status. Its messages go to this process's stderr."""
    return main([os.fspath(argument) for argument in arguments])


def compile_files(sources, output, profile="gs", flags=("-O2",)) -> Path:
    """Builds a program, which is not verified or signed."""
    status = occlum_cc(*choice(profile), *sources, *flags, "-o", output)
    assert status == 0, f"occlum-cc could not build {output}"
    return Path(output)


def compile_c(text, folder, profile="gs", flags=("-O2",), name="program") -> Path:
    """Builds `folder/NAME-PROFILE.elf` from C source text."""
    source = Path(folder, f"{name}.c")
    source.write_text(text)
    return compile_files([source], Path(folder, f"{name}-{profile}.elf"), profile, flags)


def kept_source(path) -> Source:
    """The assembly that an object was made from."""
    return unpack(Elf(Path(path).read_bytes()).section(SECTION))


def rewritten(source: Source) -> str:
    return rewrite([source], GS_2 if source.policy == 2 else BY_PROFILE[source.profile])[0]


def rewrite_object(source: Source, output, profile, *, optimize=True) -> None:
    """Makes an object of kept assembly, which saves running gcc again."""
    source = source if target(profile) is GS_2 else source.as_policy_1()
    source.profile, source.optimize = target(profile).profile, optimize
    with Scratch() as scratch:
        assemble(rewritten(source), source.pack(), str(output), [], scratch)


def approved(path) -> Path:
    """Returns `path`, having checked that the verifier approves it."""
    report = verify(Path(path).read_bytes())
    assert report.approved, f"{path} was rejected: {report.findings[:3]}"
    return Path(path)
