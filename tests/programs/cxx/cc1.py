"""cc1, gcc 12.2's C compiler proper, built by gcc's own makefiles."""

from tests.assurance.compiler.campaign import GCC_SOURCE
from tests.programs.cxx import trees
from tests.support import sources

sources.PINS |= {
    "gmp": (
        *("apt", "gmp", "gmp_6.2.1+dfsg1.orig.tar.xz", "gmp-6.2.1"),
        "471b9e463e04362a0124f215afc5f0a4b99caedeeb62634c61bbc12988efa64c",
    ),
    "mpfr": (
        *("apt", "mpfr4", "mpfr4_4.2.0.orig.tar.xz", "mpfr-4.2.0"),
        "06a378df13501248c1b2db5aa977a2c8126ae849a9d9b7be2546fb4a9c26d993",
    ),
    "mpc": (
        *("apt", "mpclib3", "mpclib3_1.3.1.orig.tar.gz", "mpc-1.3.1"),
        "ab642492f5cf882b74aa0cb730cd410a81edcdbec895183ce930e706c1c759b8",
    ),
}


def _libraries(tree):
    # Debian's archive lacks the manual, whose Makefile ./configure still wants.
    tree.step("gmp-manual", "gmp/doc", "sh", "-c", "echo 'all install:' >Makefile.in")
    tree.library("gmp", sources.source("gmp"), "--disable-assembly", "CC_FOR_BUILD=gcc")
    for name in ("mpfr", "mpc"):
        found = f"--with-gmp={tree.folder}"
        tree.library(name, sources.source(name), found, make="-C src install")


def source():
    unused = ("gcc/testsuite", "gcc/ada", "libgo", "libphobos", "libstdc++-v3", "po/*")
    command = ["tar", "--no-same-owner", "-xf", GCC_SOURCE, "--strip-components=1"]
    command += [f"--exclude=*/{name}" for name in unused]
    return sources.cached("gcc-12.2.0", lambda folder: sources.run(command, folder))


def _compiler(tree):
    without = "bootstrap checking lto plugin analyzer multilib nls shared host-shared libcc1"
    options = [f"--disable-{name}" for name in without.split()]
    options += ["--enable-languages=c", "--without-isl", "--without-zstd"]
    options += ["--target=x86_64-linux-musl", f"--with-gmp={tree.folder}"]
    flags = [f"{name}FLAGS{use}=-O1 -w" for name in ("C", "CXX") for use in ("", "_FOR_BUILD")]
    flags += ["CC_FOR_BUILD=gcc", "CXX_FOR_BUILD=g++", "AR=ar", "RANLIB=ranlib", "MAKEINFO=true"]
    options += ["--with-stage1-ldflags=", *flags]
    tree.step("configure", "gcc", source() / "configure", *trees.HOST, *options)
    parts = "build-libiberty build-libcpp libiberty libcpp libcody libbacktrace libdecnumber zlib"
    targets = [f"all-{name}" for name in parts.split()]
    tree.step("parts", "gcc", "make", "configure-gcc", *targets, *flags)
    tree.step("cc1", "gcc/gcc", "make", "-k", "cc1", *flags)
    listing = "--eval=inputs: ; echo $(C_OBJS) cc1-checksum.o $(BACKEND) $(LIBS) >$@"
    tree.step("inputs", "gcc/gcc", "make", listing, "inputs")
    words = (tree.folder / "gcc/gcc/inputs").read_text().split()
    words += [f"../../lib/lib{name}.a" for name in ("mpc", "mpfr", "gmp")]
    tree.links("cc1", "gcc/gcc", [*words, "../zlib/libz.a"])


def program(target):
    return trees.built(_libraries, _compiler).program("cc1", target)
