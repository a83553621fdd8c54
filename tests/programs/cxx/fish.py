"""fish 3.6, built by its own CMake files."""

from tests.programs.cxx import trees
from tests.support import sources

sources.PINS |= {
    "fish": (
        *("apt", "fish", "fish_3.6.0.orig.tar.xz", "fish-3.6.0"),
        "97044d57773ee7ca15634f693d917ed1c3dc0fa7fde1017f1626d60b83ea6181",
    ),
    "ncurses": (
        *("apt", "ncurses", "ncurses_6.4.orig.tar.gz", "ncurses-6.4"),
        "6931283d9ac87c5073f30b6290c4c75f21632bb4fc3603ac8100812bed248159",
    ),
    "pcre2": (
        *("apt", "pcre2", "pcre2_10.42.orig.tar.gz", "pcre2-10.42"),
        "c33b418e3b936ee3153de2c61cc638e7e4fe3156022a5c77d0711bcbb9d64f1f",
    ),
}
PROGRAMS = ("fish", "fish_indent", "fish_test_helper")


def _libraries(tree):
    options = [f"--without-{name}" for name in ("ada", "cxx", "debug", "progs", "tests")]
    options += ["--with-termlib", "--with-build-cc=gcc", "--enable-overwrite"]
    tree.library("ncurses", sources.source("ncurses"), *options, make="-C include install")
    tree.step("tinfo", "ncurses", "make", "-C", "ncurses", "../lib/libtinfo.a")
    options = ["--enable-pcre2-32", "--disable-pcre2-8"]
    make = "install-libLTLIBRARIES install-nodist_includeHEADERS"
    tree.library("pcre2", sources.source("pcre2"), *options, make=make)


def _shell(tree):
    tinfo = tree.folder / "ncurses/lib/libtinfo.a"
    options = [f"-DCURSES_NCURSES_LIBRARY={tinfo}", "-DFISH_USE_SYSTEM_PCRE2=ON"]
    options += ["-DWITH_GETTEXT=OFF", "-DBUILD_DOCS=OFF", "-DCMAKE_INSTALL_PREFIX=/work"]
    tree.cmake("fish", sources.source("fish"), "-O1", *options, targets=PROGRAMS)
    for name in PROGRAMS:
        link = tree.folder / f"fish/CMakeFiles/{name}.dir/link.txt"
        tree.links(name, "fish", link.read_text().split())


def program(name, target):
    return trees.built(_libraries, _shell).program(name, target)
