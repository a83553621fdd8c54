"""The tests of this folder can fail: each of these faults in the loader is caught."""

import subprocess
from pathlib import Path

import pytest

from tests.loader.shuffle import races, test_switches
from tests.support import loader

SHUFFLE, CODE = "runtime/domain/shuffle/shuffle.c", "runtime/domain/live/code.c"
DEAD = test_switches.test_dead_words_all_over_the_area_move_with_their_pieces
WINDOW = test_switches.test_the_window_holds_what_the_policy_says_and_nothing_piles_up


def race():
    races.race_hostile(5000)


# The file, pairs of what it says and what it is to say, and the test that must then fail.
FAULTS = {
    "no word moves": (SHUFFLE, ["control_rewrite(domain, move_word, &move);", "(void)move;"], race),
    "far words stay": (
        "runtime/domain/control.c",
        ["i = 0; i < extents->count", "i = 1; i < extents->count"],
        DEAD,
    ),
    "no thread stops": (
        CODE,
        ["stop_all(&domain->stop);", "", "stop_resume(&domain->stop);", ""],
        race,
    ),
    "%rip is kept as it is": (CODE, ["address = shuffle_to_home(domain, address);", "{}"], race),
    "%rip slips by a byte": (
        CODE,
        ["shuffle_to_home(domain, address);", "shuffle_to_home(domain, address) & -2;"],
        race,
    ),
    "a fork keeps its parent's words": (
        SHUFFLE,
        ["control_rewrite(child, move_word, &(struct", "(void)(child, move_word, &(struct"],
        test_switches.test_a_fork_has_a_layout_of_its_own_and_its_parents_way_back,
    ),
    "vfork puts back a stale word": (
        "runtime/process/start/fork.c",
        ["word = code_restore(domain, place);", ""],
        test_switches.test_the_child_of_a_vfork_switches_and_overwrites_its_parents_way_back,
    ),
    "the old copy stays": (SHUFFLE, ["retire(domain, error ? next : old);", ""], WINDOW),
    "code is writable": (
        "platform/linux/code.c",
        ["PROT_READ | PROT_EXEC", "PROT_READ | PROT_WRITE | PROT_EXEC"],
        WINDOW,
    ),
    "the copy keeps its labels": (
        "core/pieces.c",
        ["pieces->code[at + 3] = 0;", "", "layout)[0]) == end;", "layout)[0]) <= end;"],
        lambda: test_switches.test_no_jump_enters_the_copy("", test_switches.TRAP),
    ),
    "a field wraps": (
        "core/pieces.c",
        ["if (!fits(value))", "if (0)"],
        test_switches.test_a_layout_in_which_a_field_overflows_is_drawn_again,
    ),
    "the order never changes": (
        "core/pieces.c",
        ["below(random[i], i + UINT64_C(1))", "i"],
        test_switches.test_each_start_and_each_switch_gives_a_new_order_and_place,
    ),
}


def planted(folder, name, edits):
    text = (loader.SOURCE / name).read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    (folder / "planted.c").write_text(text)
    sources = [
        source.relative_to(loader.SOURCE)
        for part in ("command", "keys", "runtime", "efs", "platform", "core")
        for source in (loader.SOURCE / part).rglob("*.[cS]")
        if source.parent.name != "absent"
    ]
    objects = [Path("build", each.with_suffix(".o")) for each in sources if each != Path(name)]
    flags = ["-O1", "-w", "-D_GNU_SOURCE", "-I.", "-Iruntime", "-Iinclude", "-Icore"]
    words = ["gcc", *flags, folder / "planted.c", *objects, "-lsqlite3", "-lsodium", "-pthread"]
    subprocess.run([*words, "-o", folder / "occlum-load"], cwd=loader.SOURCE, check=True)
    return folder / "occlum-load"


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, tmp_path, monkeypatch):
    name, edits, test = FAULTS[fault]
    loader.loader()
    faulty = planted(tmp_path, name, edits)
    monkeypatch.setattr(loader, "loader", lambda _: faulty)
    with pytest.raises(AssertionError):
        test()
