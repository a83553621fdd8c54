"""One small project, whose library is shared by default, built by each build system."""

import os
from pathlib import Path

import pytest

from tests.cli import tools
from tests.support.toolchain import approved

SOURCES = {
    "twice.c": "int twice(int n) { return 2 * n; }\n",
    "input.txt": "21\n",
    # It reads a file of the source's, and writes one where it runs.
    "check.c": """#include <stdio.h>
        int twice(int);
        int main(int argc, char **argv) {
            int n = 0;
            FILE *in = fopen(argc > 1 ? argv[1] : "input.txt", "r"), *out = fopen("result", "w");
            return !in || !out || fscanf(in, "%d", &n) != 1 || fprintf(out, "%d", twice(n)) < 0;
        }
    """,
    "throws.cc": """extern "C" int twice(int);
        int main() { try { throw twice(0); } catch (int n) { return n; } }
    """,
}


def project(**files):
    for name, text in (SOURCES | files).items():  # a later one replaces the file
        Path(name.replace("_", ".")).write_text(text.replace("\n        ", "\n"))


def succeeds(script):
    run = tools.run("sh", "-ec", script, env=tools.environment(loader=True))
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def check_products(folder, inner=""):
    assert Path(folder, "result").read_text() == "42"
    built = Path(folder, inner)
    approved(built / "libtwice.so")
    for name in ("checker", "throws"):
        approved(built / name)
        assert "[libtwice.so" in tools.run("readelf", "-d", built / name).stdout


def test_cmake_and_ctest():
    project(
        CMakeLists_txt="""cmake_minimum_required(VERSION 3.21)
        project(sample C CXX)
        include(CheckCSourceRuns)
        check_c_source_runs("int main(void) { return 0; }" RUNS)
        find_library(HOSTS z)
        if(NOT RUNS OR HOSTS)
          message(FATAL_ERROR "runs: ${RUNS}; found: ${HOSTS}")
        endif()
        add_library(twice SHARED twice.c)
        link_libraries(twice)
        add_executable(checker check.c)
        add_executable(throws throws.cc)
        enable_testing()
        add_test(NAME reads COMMAND checker ${CMAKE_SOURCE_DIR}/input.txt)
        add_test(NAME throws COMMAND throws)
        """
    )
    output = succeeds(
        'cmake -B out --toolchain "$(occlum-run --print-cmake-toolchain)"; cmake --build out;'
        " ctest --test-dir out --output-on-failure"
    )
    assert "100% tests passed, 0 tests failed out of 2" in output
    check_products("out")


def test_meson_and_its_tests():
    project(
        meson_build="""project('sample', 'c', 'cpp')
        cc = meson.get_compiler('c')
        assert(cc.run('int main(void) { return 7; }').returncode() == 7)
        assert(cc.find_library('m').found())
        assert(not dependency('libsodium', required: false).found())
        twice = library('twice', 'twice.c')
        test('reads', executable('checker', 'check.c', link_with: twice), args: files('input.txt'))
        test('throws', executable('throws', 'throws.cc', link_with: twice))
        """
    )
    output = succeeds(
        'meson setup out --cross-file "$(occlum-run --print-meson-cross-file)";'
        " occlum-run --dev meson test -C out -t 0 --print-errorlogs"
    )
    assert ["Ok:", "2"] in [line.split() for line in output.splitlines()]
    check_products("out")


@pytest.mark.slow
def test_autoconf_automake_and_libtool():
    project(
        configure_ac="""AC_INIT([sample], [1])
        AM_INIT_AUTOMAKE([foreign])
        AC_PROG_CC
        AC_PROG_CXX
        LT_INIT
        AC_RUN_IFELSE([AC_LANG_PROGRAM()], [], [AC_MSG_ERROR([it did not run])])
        AC_CONFIG_FILES([Makefile])
        AC_OUTPUT
        """,
        thrower_cc="void thrower(int n) { throw n; }\n",
        throws_cc="""extern "C" int twice(int);
        void thrower(int);
        int main() { try { thrower(twice(0)); return 1; } catch (int n) { return n; } }
        """,
        Makefile_am="""lib_LTLIBRARIES = libtwice.la libthrower.la
        libthrower_la_SOURCES = thrower.cc
        libtwice_la_SOURCES = twice.c
        LDADD = libtwice.la
        throws_LDADD = libtwice.la libthrower.la
        check_PROGRAMS = checker throws
        checker_SOURCES = check.c
        throws_SOURCES = throws.cc
        TESTS = checker throws
        """,
    )
    output = succeeds(
        "autoreconf -i;"
        " occlum-run --dev sh -c './configure CC=occlum-cc CXX=occlum-c++ && make check'"
    )
    assert "whether we are cross compiling... no" in output and "# PASS:  2" in output
    check_products(os.curdir, ".libs")


@pytest.mark.slow
def test_cmake_can_make_every_library_static():
    project(
        CMakeLists_txt="""cmake_minimum_required(VERSION 3.21)
        project(sample C)
        add_library(twice SHARED twice.c)
        """
    )
    for folder, option in (("mpx", "-DOCCLUM_PROFILE=mpx"), ("gs", "-DOCCLUM_SHARED_LIBS=OFF")):
        succeeds(
            f'cmake -B {folder} {option} --toolchain "$(occlum-run --print-cmake-toolchain)";'
            f" cmake --build {folder}"
        )
        assert [path.name for path in Path(folder).glob("libtwice*")] == ["libtwice.a"]
