"""dash, busybox and GNU make, from unmodified source, beside their twins on Linux."""

import bz2
import re
import shutil
import subprocess

import pytest

from tests.loader.real import unix
from tests.loader.real.twins import Twin
from tests.support import programs, sources

SIDES = [unix.NATIVE, "gs2"]

# dash has no test suite. These need no program but dash.
SCRIPTS = {
    "pipeline": ("echo a b | { read x y; echo $y $x; } | sh -c 'read z; echo $z!'", "b a!"),
    "subshell": ("x=1; (x=2; cd /; echo $x $PWD); echo $x $PWD", "2 /\n1 /work"),
    "substitution": ("echo $(echo $(sh -c 'echo deep'; exit 1) $?)", "deep 0"),
    "recursion": ("f() { [ $1 = 0 ] && echo 0 || echo $(($1 + $(f $(($1 - 1))))); }; f 12", "78"),
    "status": ("sh -c 'exit 7'; echo $?; missing 2>/dev/null; echo $?", "7\n127"),
    "background": ("(exit 3) & a=$!; (exit 4) & wait $!; b=$?; wait $a; echo $? $b", "3 4"),
    "kill": ("(while :; do :; done) & kill -9 $!; wait $! 2>/dev/null; echo $?", "137"),
    "trap": ("trap 'echo caught' USR1; sh -c 'kill -USR1 $PPID'; echo after", "caught\nafter"),
    "broken pipe": ("while echo y; do :; done | { read x; echo $x; }", "y"),
    "exec": ('exec sh -c "[ \\$\\$ = $$ ] && echo same"', "same"),
    "long here-document": (
        "sh -c 'while read x; do n=$((n + 1)); done; echo $n' <<E\n" + "line\n" * 9000 + "E",
        "9000",
    ),
    "shared offset": (
        "{ echo a; sh -c 'echo b'; (echo c); } >/tmp/f; while read x; do echo $x; done </tmp/f",
        "a\nb\nc",
    ),
    "descriptors": (
        "sh -c 'echo three >/dev/fd/3' 3>&1 >/dev/null | { read x; echo $x; }",
        "three",
    ),
    "interpreter": ("./script one", "./script one"),
}


@pytest.fixture(scope="module", params=SIDES)
def dash(request):
    with Twin(request.param, "dash") as twin:
        yield twin


@pytest.mark.parametrize("name", SCRIPTS)
def test_dash_runs_a_script(dash, name):
    script, expected = SCRIPTS[name]
    work = dash.folder()
    (work / "script").write_text("#!/bin/sh -e\necho $0 $1\n")
    (work / "script").chmod(0o755)
    result = dash.run(work, "sh", "-c", script)
    assert (result.returncode, result.stdout) == (0, expected + "\n")


def applet_results(twin):
    work = twin.folder()
    shutil.copytree(sources.source("busybox") / "testsuite", work / "testsuite", symlinks=True)
    shutil.copy(unix.tree("busybox", twin.target) / ".config", work)
    shutil.copy(twin.bin / "busybox", work)
    (work / "testsuite/bc.tests").unlink()  # four minutes of arithmetic, on Linux too
    # The suite would otherwise compile an echo of its own, with gcc.
    script = "cd testsuite && ECHO=/bin/echo SKIP_INTERNET_TESTS=1 ./runtest -v"
    output = twin.run(work, "sh", "-c", script).stdout
    return re.findall(r"(?m)^PASS: (.*)", output), output


def ash_results(twin):
    work = twin.folder()
    shutil.copytree(sources.source("busybox") / "shell/ash_test", work, dirs_exist_ok=True)
    shutil.copy(unix.tree("busybox", twin.target) / ".config", work)
    (work / "ash").symlink_to("/bin/busybox")
    for name in ("printenv", "recho", "zecho"):
        sources.run([*unix.compiler(twin.target), "-w", f"{name}.c", "-o", "built"], work)
        twin.add(work / "built", work / name)
    output = twin.run(work, "sh", "run-all").stdout
    failures = "".join(path.read_text(errors="replace") for path in work.glob("*.fail"))
    return re.findall(r"(?m)^(\S+): ok$", output), failures


@pytest.mark.slow
@pytest.mark.parametrize(
    ("results", "least", "exceptions"),
    [
        # A file in a grant never gets those bits.
        (applet_results, 700, {"cpio restores suid/sgid bits"}),
        # A race: it needs the shell to fork a second child before the first can signal it.
        (ash_results, 300, {"ash-misc/exitcode_trap6.tests"}),
    ],
    ids=["applets", "ash"],
)
def test_busybox_passes_its_own_tests_as_on_linux(results, least, exceptions):
    with Twin(unix.NATIVE, "busybox") as linux, Twin("gs2", "busybox") as sandbox:
        (expected, _), (passed, output) = results(linux), results(sandbox)
    print(f"{output}\n{len(expected)} pass on Linux, and {len(passed)} in the sandbox")
    assert len(expected) >= least
    assert set(expected) - set(passed) - exceptions == set()


MAKEFILE = """
TCC = tcc -B/work/tcc -nostdinc -I/work/musl/include -I/work/tcc/include
MUSL = /work/musl/lib
bzip2/bzip2: tcc/libtcc1.a
\t$(MAKE) -C bzip2 CC='$(TCC)' AR='sh /work/ar' RANLIB=true libbz2.a bzip2.o
\t$(TCC) -static -nostdlib $(MUSL)/crt1.o bzip2/bzip2.o bzip2/libbz2.a $(MUSL)/libc.a $< -o $@
tcc/libtcc1.a: tcc/lib/libtcc1.o tcc/lib/va_list.o
\ttcc -ar rcs $@ $^
%.o: %.c
\t$(TCC) -c $< -o $@
"""


@pytest.mark.slow
def test_make_builds_bzip2_with_tcc():
    """What tcc makes is not verified, so it runs only outside."""
    with Twin("gs2", "dash", "busybox", "make") as twin:
        twin.add(programs.program("tcc", "gs2"), twin.bin / "tcc")
        work = twin.folder()
        for name in ("tcc", "bzip2"):
            shutil.copytree(sources.source(name), work / name)
        for part in ("include", "lib"):
            shutil.copytree(f"/usr/{part}/x86_64-linux-musl", work / "musl" / part)
        (work / "Makefile").write_text(MAKEFILE)
        (work / "ar").write_text('shift; exec tcc -ar rcs "$@"')

        result = twin.run(work, "sh", "-c", "make -j3")
        assert result.returncode == 0, result.stdout
        assert "is up to date" in twin.run(work, "make").stdout
        assert twin.run(work, "sh", "-c", "bzip2/bzip2 --help").returncode == 126
        text = (work / "bzip2/manual.html").read_bytes()
        assert bz2.decompress(subprocess.check_output([work / "bzip2/bzip2"], input=text)) == text
