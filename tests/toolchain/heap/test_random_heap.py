"""occlum-cc --random-heap. Each bound lies far beyond what chance gives."""

import functools
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support import loader, toolchain

BLOCKS = Path(__file__).with_name("blocks.c")
FLAGS = ["-O1", "-Wall", "-Wextra", "-Werror"]
SIZES = [1, 128, 3000, 200_000, 3 << 20]
OTHERS = [
    pytest.param(each, marks=pytest.mark.slow)
    for each in ("gs1", "mpx", "gs2 -flto", "gs2 --check-calls", "gs2 --shuffle")
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heap")

    @functools.cache
    def compiled(profile):
        return toolchain.compile_files([BLOCKS], folder / f"{profile}.o", profile, [*FLAGS, "-c"])

    @functools.cache
    def built(variant, random):
        profile, *flags = variant.split()
        flags += ["--random-heap"] * random
        output = folder / f"{variant}-{random}"
        return loader.approve(toolchain.compile_files([compiled(profile)], output, profile, flags))

    def run(*arguments, variant="gs2", random=True, memory="1G", check=True):
        result = loader.run(built(variant, random), *arguments, options=["--memory", memory])
        if not check:
            return result
        assert result.returncode == 0, result.stderr
        return [[*map(int, line.split())] for line in result.stdout.splitlines()]

    return run


def agreements(one, other):
    return sum(a == b for a, b in zip(one, other, strict=True))


def distances(offsets):
    return [b - a for a, b in pairwise(offsets)]


def assert_unforeseeable(one, other):
    assert agreements(one, other) < 20 and agreements(distances(one), distances(other)) < 20
    assert max(Counter(distances(one)).values()) < 25


@pytest.mark.parametrize("size", SIZES)
def test_two_runs_differ_in_places_and_distances(run, size):
    assert_unforeseeable(*run("places", size), *run("places", size))
    assert run("places", size, random=False) == run("places", size, random=False)


@pytest.mark.parametrize("size", [100, 200_000, 600_000])
@pytest.mark.parametrize("function", ["calloc", "realloc", "aligned_alloc", "posix_memalign"])
def test_so_does_the_rest_of_the_family(run, function, size):
    assert_unforeseeable(*run("places", size, function), *run("places", size, function))


def test_so_do_the_blocks_that_libc_makes(run):
    assert_unforeseeable(*run("places", 0, "strdup"), *run("places", 0, "strdup"))


@pytest.mark.parametrize("size", [128, 200_000])
def test_a_freed_block_is_seldom_the_next(run, size):
    def pages_or_slots(random):
        return {offset // max(size, 256) for offset in run("reuse", size, random=random)[0]}

    assert len(pages_or_slots(True)) > 15 > len(pages_or_slots(False))


@pytest.mark.parametrize("size", [128, 200_000])
def test_a_child_repeats_neither_its_parent_nor_its_sibling(run, size):
    first, second, parent = run("forks", size)
    for pair in (first, parent), (second, parent), (first, second):
        assert_unforeseeable(*pair)
    first, second, parent = run("forks", size, random=False)
    assert first == second == parent


def test_blocks_keep_their_contents_among_threads_signals_and_forks(run):
    run("threads", 3000, "fork")


@pytest.mark.slow
def test_linux_agrees(tmp_path):
    subprocess.run(
        ["musl-gcc", "-static", *FLAGS, "-D_Fork=fork", BLOCKS, "-o", tmp_path / "a"], check=True
    )
    for arguments in ["threads", "3000", "fork"], ["impossible"]:
        subprocess.run([tmp_path / "a", *arguments], check=True)


@pytest.mark.parametrize("variant", OTHERS)
def test_other_targets_and_links(run, variant):
    how = {"variant": variant, "memory": "256M"}
    for size in 128, 200_000:
        assert_unforeseeable(*run("places", size, **how), *run("places", size, **how))
    run("threads", 3000, **how)


def test_a_size_that_cannot_fit_fails_and_spoils_nothing(run):
    run("impossible")


@pytest.mark.parametrize("size", [40, 1000, 200_000])
@pytest.mark.parametrize("misuse", ["overflow", "underflow", "inside", "twice", "stale"])
def test_musls_checks_remain(run, misuse, size):
    assert run("misuse", size, misuse, check=False).returncode > 128
    run("misuse", size, "none")


@pytest.mark.parametrize("size", [1000, 5000, 140_000, 3_000_000])
def test_nearly_as_much_fits_and_all_comes_back(run, size):
    [[fits, largest]] = run("fill", size, memory="32M")
    [[usually_fits, usually_largest]] = run("fill", size, memory="32M", random=False)
    assert fits >= 0.85 * usually_fits > 20 and largest >= usually_largest - 1


def test_a_block_grows_nearly_to_the_limit(run):
    assert run("grow", memory="32M")[0][0] >= 20


def test_mappings_stay_few(run):
    assert run("mappings", 3000)[0][0] < 400


def test_it_goes_round_the_programs_own_mappings(run):
    [offsets] = run("obstacles", 200_000)
    assert max(offsets) < 3 << 29  # the loader's own choice would be near 2 GiB


def test_a_program_that_never_frees_gets_it_too(tmp_path):
    text = """#include <stdio.h>
        #include <stdlib.h>
        int main(void) { for (int i = 0; i < 100; i++) printf("%ld ", (long)malloc(8)); }"""
    signed = loader.approve(toolchain.compile_c(text, tmp_path, flags=["--random-heap"]))
    assert_unforeseeable(*([*map(int, loader.run(signed).stdout.split())] for _ in range(2)))


@pytest.mark.slow
def test_new_gets_it(tmp_path):
    (tmp_path / "new.cpp").write_text("""#include <cstdio>
        struct alignas(64) Aligned { char bytes[64]; };
        int main() {
            for (int i = 0; i < 100; i++) std::printf("%ld ", (long)new int);
            for (int i = 0; i < 100; i++) std::printf("%ld ", (long)new Aligned[3]);
        }""")
    flags = ["--random-heap", "-lc++"]
    signed = loader.approve(
        toolchain.compile_files([tmp_path / "new.cpp"], tmp_path / "a", flags=flags)
    )
    one, other = ([*map(int, loader.run(signed).stdout.split())] for _ in range(2))
    assert_unforeseeable(one[:100], other[:100])
    assert_unforeseeable(one[100:], other[100:])


@pytest.mark.parametrize(
    "flags, reason",
    [
        (["--store=paging"], "--random-heap cannot go with --store"),
        (["-nostartfiles"], "--random-heap needs libc and its start-up code"),
        (["-DOWN"], "program.o has a malloc of its own"),
    ],
)
def test_what_it_cannot_serve_is_refused(tmp_path, capfd, flags, reason):
    (tmp_path / "program.c").write_text("""
        #ifdef OWN
        void *malloc(unsigned long size) { return 0; }
        #endif
        int main(void) { return 0; }""")
    command = ["--random-heap", tmp_path / "program.c", *flags, "-o", tmp_path / "a"]
    assert toolchain.occlum_cc(*command) == 1
    assert reason in capfd.readouterr().err and not (tmp_path / "a").exists()


def test_it_changes_no_object(tmp_path):
    flags = [["-c"], ["-c", "--random-heap"]]
    text = "int main(void) { return 0; }"
    assert (
        len({toolchain.compile_c(text, tmp_path, flags=each).read_bytes() for each in flags}) == 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
def test_a_module_uses_its_programs_heap(tmp_path, flags):
    text = "#include <stdlib.h>\nvoid *allocate(void) { return malloc(8); }"
    options = ["-shared", "-fPIC"]
    same = toolchain.compile_c(text, tmp_path, flags=[*options, "--random-heap"], name="module")
    with_the_option = same.read_bytes()
    module = toolchain.compile_c(text, tmp_path, flags=options, name="module")
    assert module.read_bytes() == with_the_option
    loader.approve(module, module)
    text = """#include <dlfcn.h>
        #include <stdio.h>
        int main(int argc, char **argv) {
            void *(*allocate)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "allocate");
            for (int i = 0; i < 100; i++) printf("%ld ", (long)allocate());
        }"""
    signed = loader.approve(toolchain.compile_c(text, tmp_path, flags=["--random-heap", *flags]))
    outputs = (loader.run(signed, module, options=["--dir", tmp_path]).stdout for _ in range(2))
    assert_unforeseeable(*([*map(int, output.split())] for output in outputs))
