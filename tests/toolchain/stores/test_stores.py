"""Programs use memory stores as they would ordinary memory, or are stopped with a message."""

import contextlib
import os
import random
import re
import signal
import statistics
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from tests.loader.images.tool import fs
from tests.support import loader
from tests.support.toolchain import occlum_cc
from tests.toolchain.stores import stash

PAGE = 4096


def passes(program, *arguments, options=(), output=""):
    done = loader.run(program, *arguments, options=options)
    assert (done.returncode, done.stdout.decode()) == (0, output + "ok\n"), done.stderr
    return done.stderr.decode()


def is_stopped(program, *arguments, by, saying, options=()):
    done = loader.run(program, *arguments, options=options)
    assert done.returncode in (-by, 128 + by) and not done.stdout, done
    assert saying in done.stderr.decode()


@pytest.mark.parametrize("store", ["none", "paging", "direct", "cached:paging", "direct:cached"])
def test_each_form_of_access_is_as_on_ordinary_memory(tiny, store):
    passes(tiny, "instructions", store)


@pytest.mark.parametrize("store", ["paging", "direct:paging", "paging:cached", "oram"])
def test_libc_takes_a_stores_memory(tiny, store):
    passes(tiny, "library", store)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["instructions", "library"])
@pytest.mark.parametrize("store", ["oram", "oram-large", "oram:paging"])
def test_the_same_in_each_oram(tiny, case, store):
    passes(tiny, case, store)


@pytest.mark.parametrize(
    "case", ["file_calls", "socket_calls", "cancelling", "jumps_from_handlers", "timer_thread"]
)
def test_system_calls_take_a_stores_memory(tiny, case):
    passes(tiny, case)


def test_a_program_is_started_from_a_stores_memory(tiny):
    passes(tiny, "process_calls", output="one two ok\n" * 2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--store=marked"], "---- ---- ---- "),
        (["--store=paging", "--store-cache=1M"], "ssss ssss ssss "),
        (["--store=paging", "--store-over=1K"], "---- ---- ssss "),
        (["--store=oram:paging", "--store-size=1M"], "ssss ssss ssss "),
    ],
)
def test_options_choose_the_blocks(linked, options, expected):
    passes(linked(*options), "heap", 8, 1024, 1025, output=expected)


@pytest.mark.parametrize(("store", "rounds"), [("paging", 100), ("direct", 50), ("oram", 1)])
def test_threads_lose_no_update(tiny, store, rounds):
    passes(tiny, "threads", store, rounds)


@pytest.mark.parametrize("store", ["paging", "direct"])
def test_a_handler_does_not_evict_the_page_in_use(tiny, store):
    passes(tiny, "signals", store, 1000)


def test_the_heap_outgrows_its_cache_under_a_running_thread(linked):
    passes(linked("--store=paging", "--store-cache=1M"), "leaving_home")


@pytest.mark.parametrize("store", ["paging", "paging:direct", "oram:paging"])
def test_each_side_of_a_fork_has_its_own_copy(tiny, store):
    passes(tiny, "forks", store)


def test_what_cannot_work_is_refused_by_name(tiny):
    errors = passes(tiny, "refusals")
    assert "pthread_attr_setstack: a stack cannot" in errors and "clone is not" in errors
    passes(tiny, "atomic_at", "paging", PAGE - 4)
    passes(tiny, "atomic_at", "direct", PAGE - 2)
    is_stopped(
        tiny, "atomic_at", "paging", PAGE - 2, by=signal.SIGBUS, saying="cannot cross a page"
    )
    passes(tiny, "wild", PAGE - 1)
    is_stopped(tiny, "wild", 1 << 30, by=signal.SIGSEGV, saying="outside all memory")
    is_stopped(tiny, "broken_store", by=signal.SIGABRT, saying="broken: cannot read: I/O error")


def test_a_cache_above_oram_is_refused(tiny):
    passes(tiny, "stack_of", "oram:cached")
    passes(tiny, "stack_of", "direct:oram")
    done = loader.run(tiny, "stack_of", "paging:oram")
    assert done.returncode == 1 and b"paging above ORAM leaks" in done.stderr
    is_stopped(tiny, "stack_of", "cached:oram", by=signal.SIGABRT, saying="above ORAM leaks")


def test_paging_says_when_it_has_no_room(tiny):
    passes(tiny, "sweep", 8, options=["--memory", "64M"])
    saying = "cannot keep pages in /tmp: No space"
    is_stopped(tiny, "sweep", 80, by=signal.SIGABRT, saying=saying, options=["--memory", "64M"])


@pytest.mark.slow
def test_8_gib_with_a_cache_of_256_mib(linked, tmp_path):
    passes(linked("--store=paging"), "sweep", 8192, options=["--dir", f"{tmp_path}:/tmp"])


def _largest_file(process, folder):
    """The loader's own descriptor of it, since the program has removed its name."""
    links = Path(f"/proc/{process.pid}/fd").iterdir()
    files = [each for each in links if os.readlink(each).startswith(f"{folder}/occlum-pages-")]
    return max(files, key=lambda each: each.stat().st_size)


def _at(page):
    return slice(page * PAGE, (page + 1) * PAGE)


_CHANGES = {
    "none": lambda old, new: new,
    "a bit": lambda old, new: new[: 9 * PAGE] + bytes([new[9 * PAGE] ^ 1]) + new[9 * PAGE + 1 :],
    "an older page": lambda old, new: new[: 9 * PAGE] + old[_at(9)] + new[10 * PAGE :],
    "another page": lambda old, new: new[: 9 * PAGE] + new[_at(10)] + new[10 * PAGE :],
    "an older file": lambda old, new: old,
    "a short file": lambda old, new: new[: 9 * PAGE],
}


@pytest.mark.parametrize("change", _CHANGES)
def test_the_host_can_neither_read_nor_change_a_page(tiny, tmp_path, change):
    command = loader.command(tiny, "beside_the_host", options=["--dir", f"{tmp_path}:/tmp"])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process, contextlib.ExitStack() as stack:
        stack.callback(process.kill)
        assert process.stdout.read(1) == b"\n"
        file = _largest_file(process, tmp_path)
        old = file.read_bytes()
        process.stdin.write(b"\n")
        assert process.stdout.read(1) == b"\n"
        new = file.read_bytes()
        assert len(old) > 50 * PAGE and b"secret" not in old + new
        assert len({new[_at(page)] for page in range(50)}) == 50  # though their text is the same
        file.write_bytes(_CHANGES[change](old, new))
        output, errors = process.communicate(b"\n")
    if change == "none":
        assert (process.returncode, output) == (0, b"ok\n")
    else:
        assert process.returncode and not output and b"changed or replayed" in errors


@pytest.mark.parametrize("case", ["shared_file", "private_file", "large_file"])
def test_a_mapped_file_in_a_grant(tiny, tmp_path, case):
    passes(tiny, case, "/data", options=["--dir", f"{tmp_path}:/data"])
    with open(tmp_path / "file", "rb") as file:
        assert file.read(1) == {"shared_file": b"Z", "private_file": b"\0"}.get(case, b"\1")


@pytest.mark.parametrize("case", ["shared_file", "private_file", "large_file"])
def test_a_mapped_file_in_an_image(tiny, tmp_path, case):
    key, image = tmp_path / "key", tmp_path / "image"
    fs("keygen", key)
    fs("create", image, "--key", key)
    passes(tiny, case, "/data", options=["--image", f"{image}:/data", "--image-key", key])


def test_a_misused_mapping_ends_the_program(tiny, tmp_path):
    case, options = (tiny, "misused_file", "/data"), ["--dir", f"{tmp_path}:/data"]
    passes(*case, "rightly", options=options)
    for how in ("protected", "unmapped"):
        is_stopped(*case, how, by=signal.SIGSEGV, saying="outside a mapping", options=options)
    is_stopped(*case, "past", by=signal.SIGBUS, saying="past the end", options=options)
    assert "cannot be used across fork" in passes(*case, "forked", options=options)
    passes(tiny, "shared_memory")


def _traces(program, store, each):
    """The pages that each lookup touched, for two secrets that take turns at random."""
    secrets = random.sample([3, 21] * each, 2 * each)
    done = loader.run(program, "lookups", store, *secrets)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.decode().splitlines()[:-1]
    return secrets, [[int(word) for word in line.split()] for line in lines]


def _chance(secrets, traces, shuffles=2000):
    """A permutation test: how often random labels set the traces as far apart as the secrets do.

    A trace counts by its length, its pages, and the steps from one page to the next.
    """
    rows = [Counter([len(each), *zip(each), *pairwise(each)]) for each in traces]
    columns = {}
    for place, row in enumerate(rows):
        for feature, count in row.items():
            columns.setdefault((feature, count), set()).add(place)
    masks = {sum(1 << place for place in places) for places in columns.values()}
    masks = [mask for mask in masks if 1 < mask.bit_count() < len(rows)]

    def distance(labels):
        first = sum(1 << place for place, label in enumerate(labels) if label == secrets[0])
        terms = (
            (2 * (mask & first).bit_count() - mask.bit_count()) ** 2 / mask.bit_count()
            for mask in masks
        )
        return max(terms, default=0)

    seen = distance(secrets)
    others = [distance(random.sample(secrets, len(secrets))) for _ in range(shuffles)]
    return (1 + sum(each >= seen for each in others)) / (1 + shuffles)


@pytest.mark.parametrize("store", ["none", "paging:direct"])
def test_without_oram_the_pages_give_away_the_index(linked, store):
    secrets, traces = _traces(linked("--store=paging", "--store-over=1K"), store, 40)
    assert _chance(secrets, traces) < 0.001
    if store == "none":
        assert len({trace[0] - secret for secret, trace in zip(secrets, traces, strict=True)}) == 1


@pytest.mark.parametrize(
    "store", ["oram", pytest.param("oram:paging:direct", marks=pytest.mark.slow)]
)
def test_with_oram_they_do_not_tell_two_indices_apart(linked, store):
    """A leak fails both runs, as above. By chance that happens once in a million."""
    program = linked("--store=paging", "--store-over=1K")

    def chance():
        secrets, traces = _traces(program, store, 100)
        assert statistics.median(map(len, traces)) > 20 and len({*map(tuple, traces)}) > 20
        return _chance(secrets, traces)

    assert chance() > 0.001 or chance() > 0.001


def test_a_stash_that_overflows_ends_the_program(tmp_path):
    done = loader.run(stash.program(tmp_path), 1024, 5000)
    counts = [int(word) for word in done.stdout.split()]
    assert done.returncode == 0 and sum(counts) == 5000 > counts[0] and not any(counts[45:])
    small = stash.program(tmp_path, "-DSTASH=1")
    is_stopped(small, 1024, 100000, by=signal.SIGABRT, saying="the stash has overflowed")


def test_the_sample_stacks_two_stores_on_paging(tmp_path):
    sample = loader.ROOT / "samples/store/stacked.c"
    assert len(sample.read_text().splitlines()) < 100
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "--store=marked"]
    assert occlum_cc(*flags, sample, "-o", tmp_path / "sample") == 0
    done = loader.run(loader.approve(tmp_path / "sample"))
    assert re.fullmatch(rb"sum 129024, 4096 writes, 6\d pages kept\n", done.stdout), done
