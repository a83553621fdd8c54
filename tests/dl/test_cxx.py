"""C++ in modules, with a host in C++ and one in C. The native twins use libstdc++."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.dl.building import HERE, NATIVE, TARGETS, Folder
from tests.support import loader, toolchain

pytestmark = pytest.mark.slow

EVENTS = {
    "between_modules": "+catcher +thrower -thrower -program -catcher +catcher -module -catcher "
    "1.5 | -global -global",
    "unloading": "+static +local =local | -local -static -global | +global +catcher +thrower "
    "-thrower -program -catcher -global +local =local | -local -global",
    "with_the_program": "+catcher -program -catcher +thrower -thrower !no | -global -global",
}


def cleanup(folder, name):
    flags = ["-fexceptions", f"-DTHROUGH=through_{name}", f'-DNAME="{name}"']
    return folder.object("cxx/cleanup.c", *flags)


@pytest.fixture(scope="module", params=TARGETS)
def folder(request, tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("cxx").resolve(), request.param)
    plugin = folder.object("cxx/plugin.cpp", "-fno-gnu-unique")  # or glibc never unloads it
    for number in (1, 2):
        folder.module(f"plugin{number}", plugin, "-lstdc++")
        folder.module(f"counter{number}", folder.object("cxx/counter.cpp"), "-lstdc++")
    folder.module("cleanup", cleanup(folder, "module"))
    for language, libraries in (("c", []), ("c++", ["-lstdc++"])):
        folder.program(
            f"in-{language}",
            "-Wl,--export-dynamic-symbol=event",
            cleanup(folder, "program"),
            *("-x", language, HERE / "cxx/host.c", "-x", "none", *libraries),
        )
    if folder.target != NATIVE:
        command = [Path(sys.executable).with_name("occlum-c++"), "-print-file-name=libc++.so"]
        choice = toolchain.choice(folder.target.split()[0])
        library = subprocess.check_output([*command, *choice], text=True).strip()
        (folder.path / "lib").mkdir()
        loader.approve(Path(library), folder.path / "lib/libc++.so")
    return folder


@pytest.mark.parametrize("case", EVENTS)
def test_a_host_in_cxx(folder, case):
    assert folder.output("in-c++", case) == f"+global +global {EVENTS[case]}"


@pytest.mark.parametrize("case", ["between_modules", "unloading"])
def test_a_host_in_c(folder, case):
    said = folder.output("in-c", case, environment=["LD_LIBRARY_PATH=lib"])
    assert said == f"+global +global {EVENTS[case]}"


@pytest.mark.parametrize("folder", ["gs2"], indirect=True)
def test_a_host_in_c_is_told_what_it_lacks(folder):
    said = folder.run("in-c").stderr
    assert "libc++.so: cannot open shared object file" in said
    assert "link the program with occlum-c++ (needed by ./libplugin2.so)" in said
