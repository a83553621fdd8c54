"""The dynamic linker does what glibc's does. `+name` is a constructor, and `-name` a destructor."""

import shutil
import subprocess

import pytest

from tests.dl.building import HERE, NATIVE, SHUFFLED

EVENTS = {
    "counted": "+a | -a +a | -a",
    "diamond": "+base +right +left +top | | -top -left -right -base |",
    "cycle": "+ring2 +ring1 | -ring1 -ring2 |",
    "nodelete": "+a +stays",
    "at_exit": "+base +right +left +top | -top -left -right -base",
    "kept_by_a_relocation": "+a +b | -b -a |",
    "kept_by_its_dependency": "+base +left |",
    "from_constructor": "+a +b +base -base | -a -b |",
    "from_destructor": "+a -a +b | -b",
    "exit_from_constructor": "+base -base",
    "failure_leaves_nothing": "+base | -base",
    "handlers": "+101 +200 | -state x2 x1 |",
    "handlers_at_exit": "+101 +200 | x2 x1 -state",
    "handlers_at_quick_exit": "+101 +200 xquick",
    "local_and_global": "",
    "default_and_next": "",
    "lazy": "",
    "versions": "",
    "errors": "",
    "addresses": "",
    "program_headers": "",
    "thread_local": "",
    "many_blocks": "",
    "concurrent 40": "",
}
WITH_FORK = {
    "fork_handlers": "+101 +200 fprepare | -state x2 x1 |",
    "fork": "+a -a +b -b | -a",
    "fork_meanwhile +": "+b -b",
    "fork_from_constructor": "+base +left -left -base | +left -left -base |",
}


def settled(events):
    """Nothing orders the destructors of two siblings, or those of a cycle."""
    return events.replace("-right -left", "-left -right").replace("-ring2 -ring1", "-ring1 -ring2")


@pytest.mark.parametrize("case", EVENTS)
def test_case(folder, case):
    assert settled(folder.output("cases", *case.split())) == EVENTS[case]


@pytest.mark.parametrize("folder", [NATIVE, "gs2", SHUFFLED], indirect=True)
@pytest.mark.parametrize("case", WITH_FORK)
def test_case_that_forks(folder, case):
    assert folder.output("cases", *case.split()) == WITH_FORK[case]


@pytest.mark.parametrize("folder", ["gs2"], indirect=True)
def test_a_fork_finishes_the_close_that_another_thread_began(folder):
    """glibc keeps such a module, and runs its handlers at exit."""
    assert folder.output("cases", "fork_in_the_middle_of_a_close") == "+b x2 x1 -b"


def test_a_call_that_was_never_bound_names_its_function(folder):
    done = folder.run("cases", "lazy_and_never_defined")
    assert done.returncode == 127
    assert "symbol lookup error: ./libuser.so: undefined symbol: late" in done.stderr


def test_a_program_has_its_modules_before_its_constructors(folder):
    folder.program("linked", HERE / "linked.c", "-lprovider", "-ltop")
    assert folder.output("linked") == (
        "+base +right +left +top +program 118 118 program xprogram -program -top -left -right -base"
    )
    (folder.path / "apart").mkdir()
    shutil.copy(folder.path / "linked", folder.path / "apart")
    done = folder.run("apart/linked")
    assert done.returncode == 127 and not done.stdout
    assert "error while loading shared libraries: libprovider.so: cannot open" in done.stderr


def test_a_module_has_a_copy_of_strlen_but_not_of_what_it_points_to(sandbox):
    symbols = subprocess.check_output(["nm", sandbox.path / "libprovider.so"], text=True)
    assert " t strlen\n" in symbols and " U strcmp\n" in symbols and "memcpy" not in symbols


def test_the_search(folder):
    for name in ("old", "new", "given"):
        (folder.path / name).mkdir()
        shutil.copy(folder.path / "liblate.so", folder.path / name)
    node = folder.object("modules/node.c")
    common = ["-shared", "-Wl,--no-as-needed", node]
    folder.link("libplain.so", *common, "-llate")
    for name, tags in (("old", "disable"), ("new", "enable")):
        path = f"-Wl,--{tags}-new-dtags,-rpath,/nowhere:${{ORIGIN}}/{name}:$ORIGIN"
        folder.link(f"lib{name}.so", *common, path)
        folder.link(f"lib{name}2.so", *common, path, "-lplain", f"-Wl,-rpath-link,{folder.path}")

    def found(*names, given=False):
        environment = [f"LD_LIBRARY_PATH=/nowhere:{folder.path}/given"] * given
        path = folder.output("cases", "open", *names, environment=environment)
        return path.removeprefix(f"{folder.path}/").removeprefix("./")

    assert found("liblate.so") == "liblate.so"
    assert found("liblate.so", given=True) == "given/liblate.so"
    assert found("$ORIGIN/old/liblate.so") == "old/liblate.so"
    assert found("./libold.so", "liblate.so", given=True) == "old/liblate.so"
    assert found("./libnew.so", "liblate.so", given=True) == "given/liblate.so"
    assert found("./libnew.so", "liblate.so") == "new/liblate.so"
    # Only an RPATH serves the modules that its owner needs.
    assert found("./libold2.so") == "old/liblate.so"
    assert found("./libold.so", "libplain.so").startswith("liblate.so: cannot open")
    assert found("./libnew2.so").startswith("liblate.so: cannot open")


@pytest.mark.slow
@pytest.mark.parametrize("folder", [NATIVE, "gs2"], indirect=True)
def test_a_program_with_its_own_malloc(folder):
    folder.program("own", "-rdynamic", "-fno-builtin", HERE / "own_malloc.c")
    assert folder.output("own") == "allocated"
