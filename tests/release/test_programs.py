"""Signed programs run under the other version's loader."""

import os
import re

import pytest

from tests.release.releases import FIRST


@pytest.fixture(scope="session")
def programs(old, stored, profile, tmp_path_factory):
    """The release's own runtime tests as it builds and signs them: /bin in its cases.h."""
    folder = tmp_path_factory.mktemp(profile)
    sources = sorted(old.source.glob("tests/loader/cases/*.c"))
    old.run("occlum-cc", f"--profile={profile}", "-O1", *sources, "-o", folder / "unsigned")
    for name, key in {"cases": "release", "stranger": "other", "untrusted": "openssl"}.items():
        old.run(
            "occlum-verify", "unsigned", "--sign", stored / f"{key}.key", "-o", name, cwd=folder
        )
    (folder / "stranger.id").write_bytes((folder / "stranger").read_bytes()[-144:-112])
    shell = folder / "sh"
    old.run("occlum-cc", f"--profile={profile}", "-O2", old.source / "samples/shell.c", "-o", shell)
    old.run("occlum-verify", shell, "--sign", stored / "release.key")
    return folder


# Cases of the first release that expect an error that Linux does not give, and where each stops.
# tests/loader/cases has each with Linux's answer.
CORRECTED = {
    "mremap_spans_mappings_that_are_all_writable_memory": "memory.c:80: ",  # ENOMEM for EFAULT
}
# Cases of every release that expect something of Linux's to be missing, and the check that fails.
SUPPLIED = {
    "descriptors_do_not_pass_over_sockets": "sendmsg(",
    "only_the_grants_and_four_devices_exist": 'listing("/")',
    "there_is_no_fork": "vfork()",
}


def lay_out(folder):
    """What cases.h expects to find."""
    for name in ("ro", "work"):
        (folder / name).mkdir(parents=True)
    (folder / "ro/text").write_text("fixed")
    (folder / "secret").write_text("secret")
    (folder / "work/relative").symlink_to("../secret")
    (folder / "work/absolute").symlink_to(folder / "secret")
    os.mkfifo(folder / "work/fifo")
    return folder


def test_the_runtime_cases_of_the_release_pass(old, new, stored, programs, profile, tmp_path):
    sources = "".join(path.read_text() for path in old.source.glob("tests/loader/cases/*.c"))
    cases = sorted(re.findall(r"^(?:SANDBOX_)?CASE\((\w+)[,)]", sources, re.MULTILINE))
    grants = [f"--dir={programs}:/bin:ro", "--dir=ro:/ro:ro", "--dir=work:/work"]
    command = [*new.loader(profile), "--trust", stored / "both.trust", *grants, programs / "cases"]
    failures = []
    for case in cases:
        folder = lay_out(tmp_path / case)
        done = new.run(*command, case, status=None, cwd=folder)
        if old.name == FIRST and case in CORRECTED:
            assert CORRECTED[case] in done.stderr, done.stderr
        elif case in SUPPLIED:
            assert SUPPLIED[case] in done.stderr, done.stderr
        elif done.returncode or (folder / "secret").read_text() != "secret":
            failures.append(f"{case} exited with {done.returncode}: {done.stderr}")
    assert cases and not failures, "\n".join(failures)


def test_a_program_of_the_release_is_still_approved(new, programs):
    new.run("occlum-verify", programs / "cases", programs / "sh")


def test_what_main_builds_for_policy_1_runs_under_the_released_loader(old, new, work, profile):
    """It has a thread, and spawns a program of the release."""
    child = {"gs": "hello.signed", "mpx": "hello-mpx.signed"}[profile]
    new.run(
        "occlum-cc",
        f"--profile={profile}",
        "--policy=1",
        "-O2",
        "parent.c",
        "-o",
        "parent",
        cwd=work,
    )
    new.run("occlum-verify", "parent", "--sign", "release.key", cwd=work)
    old.run("occlum-verify", "parent", "--check-signature", "--trust", "release.pub", cwd=work)
    for version in (old, new):
        options = ["--trust=release.pub", f"--dir={work}:/work"]
        done = version.run(*version.loader(profile), *options, "parent", f"/work/{child}", cwd=work)
        assert done.stdout == "Hello, child!\n"
        assert (work / "written").read_text() == "signal 10, status 0"
        (work / "written").unlink()
