"""Main's occlum-cc links the objects, archives and rewritten assembly of a release."""

import pytest

EXPECTED = "7 -4 2.5\n1 118 1\n5\nback\n"
# In 0.1.0, code from -r or -S cannot call through a trampoline.
MIXES = {
    "all-old": "old/caller.o old/library.o old/twice.o",
    "old-archive": "new/caller.o -Lold -lboth",
    "old-caller": "old/caller.o new/library.o new/twice.o",
    "old-partial-link": "new/plain.o old/joined.o",
    "old-assembly": "new/plain.o old/library.s old/twice.o",
    "old-unoptimised": "new/caller.o old/guarded.o old/twice.o",
}
BUILD = """
    occlum-cc $P -O2 -g -c ../caller.c ../library.c ../twice.s
    occlum-cc $P -O2 -c -DNO_TRAMPOLINE ../caller.c -o plain.o
    occlum-cc $P -O2 -S ../library.c
    occlum-cc $P -O0 --no-check-elimination -c ../library.c -o guarded.o
    occlum-cc $P -r library.o twice.o -o joined.o
    ar rcs libboth.a library.o twice.o
"""


@pytest.fixture(scope="session")
def objects(old, new, stored, profile, tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    for name in ("caller.c", "library.c", "twice.s"):
        (folder / name).symlink_to(stored / name)
    for name, version in {"old": old, "new": new}.items():
        (folder / name).mkdir()
        version.run("bash", "-ec", BUILD, cwd=folder / name, env={"P": f"--profile={profile}"})
    return folder


@pytest.mark.parametrize("lto", ["-fno-lto", "-flto"])
@pytest.mark.parametrize("mix", MIXES)
def test_they_link_and_run(new, stored, objects, profile, mix, lto, tmp_path):
    program = tmp_path / "program"
    flags = [f"--profile={profile}", lto, "-o", program]
    assert not new.run("occlum-cc", *flags, *MIXES[mix].split(), cwd=objects).stderr
    new.run("occlum-verify", program, "--sign", stored / "release.key")
    assert new.run(*new.loader(profile), "--trust", stored / "release.pub", program).stdout == (
        EXPECTED
    )
