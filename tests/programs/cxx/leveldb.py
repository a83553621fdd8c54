"""LevelDB 1.23: the library by its own CMake files, its tests, and its benchmark."""

import re
from pathlib import Path

from tests.programs.cxx import trees
from tests.support import sources
from tests.toolchain.cxx import native

sources.PINS |= {
    "leveldb": (
        *("apt", "leveldb", "leveldb_1.23.orig.tar.gz", "leveldb-1.23"),
        "9a37f8a6174f09bd622bc723b55881dc541cd50747cbd08831c2a82d620f6d76",
    ),
    "googletest": (
        *("apt", "googletest", "googletest_1.12.1.orig.tar.gz", "googletest-release-1.12.1"),
        "81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2",
    ),
    "benchmark": (
        *("apt", "benchmark", "benchmark_1.7.1.orig.tar.gz", "benchmark-1.7.1"),
        "6430e4092653380d9dc4ccb45a1e2dc9259d581f4866dc0759713126056bc1d7",
    ),
}


def suite() -> list[Path]:
    """The source of each test program."""
    root = sources.source("leveldb")
    names = re.findall(r'leveldb_test\("(.*)"\)', (root / "CMakeLists.txt").read_text())
    return [root / name for name in names if "windows" not in name]


def _compile(tree, files, level, cxx=None, prefix="") -> list[str]:
    root, google, benchmark = map(sources.source, ("leveldb", "googletest", "benchmark"))
    folders = [root, root / "include", "leveldb/include", benchmark / "include"]
    folders += [google / a / b for a in ("googletest", "googlemock") for b in ("", "include")]
    flags = [level, "-w", "-DNDEBUG", "-DLEVELDB_PLATFORM_POSIX", "-DHAVE_POSIX_REGEX"]
    flags += [f"-I{each}" for each in folders]
    for path in files:
        as_the_library = f"{cxx or trees.CXX} -std=c++11 -fno-exceptions -fno-rtti"
        compiler, name = trees.CC if path.suffix == ".c" else as_the_library, prefix + path.stem
        tree.step(name, "", *compiler.split(), *flags, "-c", path, "-o", f"{name}.o")
    return [f"{prefix}{path.stem}.o" for path in files]


def _library(tree, name="leveldb", cxx=None):
    options = ["-DLEVELDB_BUILD_TESTS=OFF", "-DLEVELDB_BUILD_BENCHMARKS=OFF"]
    tree.cmake(name, sources.source("leveldb"), "-O2", *options, targets=["leveldb"], cxx=cxx)


def _googletest(tree) -> list[str]:
    google = sources.source("googletest")
    files = [google / "googletest/src/gtest-all.cc", google / "googlemock/src/gmock-all.cc"]
    return _compile(tree, files, "-O1")


def _tests(tree):
    """Its archive lacks the submodules that CMake wants for these. They are Debian's here."""
    util = sources.source("leveldb") / "util/testutil.cc"
    common = [*_googletest(tree), *_compile(tree, [util], "-O2"), "leveldb/libleveldb.a"]
    files = sorted(sources.source("benchmark").glob("src/*.cc"))
    files = [each for each in files if each.stem != "benchmark_main"]
    for path in suite():
        own = _compile(tree, [path, *(files if path.stem == "db_test" else [])], "-O1")
        tree.links(path.stem, "", [*own, *common])


def _benchmark(tree):
    """Unlike the other twins, db_bench's is compiled apart, so that it has %r15 to use."""
    root, cxx = sources.source("leveldb"), " ".join(native.compiler())
    files = [root / name for name in ("benchmarks/db_bench.cc", "util/histogram.cc")]
    files.append(root / "util/testutil.cc")
    own = _compile(tree, files, "-O2")
    tree.links("db_bench", "", [*own, *_googletest(tree), "leveldb/libleveldb.a"])
    tree.links("googletest", "", _googletest(tree))
    _library(tree, "native", cxx)
    own = _compile(tree, files, "-O2", cxx, "native-")
    tree.links("native", "", [*own, "native/libleveldb.a"])


def program(name, target) -> Path:
    """One of the suite."""
    return trees.built(_library, _tests).program(name, target)


def db_bench(target) -> Path:
    tree = trees.built(_library, _benchmark)
    if target != trees.NATIVE:
        return tree.program("db_bench", target)
    files = [*tree.listed("native"), *tree.inputs("googletest", target)]
    return native.link(files, tree.folder / "db_bench.native")
