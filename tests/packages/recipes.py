"""How each package is built and tested: its own commands, run under `occlum-run --dev`.

CC and CXX are in the environment. A package gets no other flag, but for its own way to leave out a
manual, valgrind, or tests in which a native program loads its library.
"""

from dataclasses import dataclass

CMAKE = 'cmake -B out --toolchain "$(occlum-run --print-cmake-toolchain)"'
MESON = 'meson setup out --cross-file "$(occlum-run --print-meson-cross-file)"'

_CTEST_PASSED = r"100% tests passed, 0 tests failed out of [1-9]"
_MESON_PASSED = r"Ok: +[1-9]\d*\s+Expected Fail: +\d+\s+Fail: +0"
_AUTOMAKE_PASSED = r"# PASS: +[1-9]\d*\n.*\n.*\n# FAIL: +0"


@dataclass(frozen=True)
class Recipe:
    system: str
    configure: str
    build: str
    test: str
    passed: str  # a pattern in the tests' output, which shows that they ran
    failed: str = "(?!)"  # one that must not be there, for a suite that always exits with 0
    language: str = "C"
    grants: str = ""
    needs_a_shell: bool = False  # its tests get busybox, built for the sandbox, as /bin
    for_the_host: str = ""  # a folder of generators, which the build compiles natively
    cause: str = ""  # if it is known to fall short: words of the reason that the docs give


def configured(passed, system="autoconf", configure="./configure", **more):
    return Recipe(system, configure, "make", "make check", passed, **more)


def cmake(options="", test="cd out && ctest --output-on-failure", passed=_CTEST_PASSED, **more):
    return Recipe("CMake", f"{CMAKE} {options}", "cmake --build out", test, passed, **more)


def meson(options="", test="meson test -C out -t 10 --print-errorlogs", **more):
    return Recipe("Meson", f"{MESON} {options}", "ninja -C out -j1", test, _MESON_PASSED, **more)


def make(build, test, passed, configure="", **more):
    return Recipe("make", configure, build, test, passed, **more)


_OWN = "its own configure"
_ZLIB = " ".join(
    f'"$ZLIB/{name}.c"'
    for name in ("adler32", "crc32", "deflate", "inffast", "inflate", "inftrees", "trees", "zutil")
)

RECIPES = {
    "libogg": configured(r"(?s)testing .*ok\."),
    "byacc": configured(r"\.\.\.ok ", failed=r"\.\.\.(diff|not found|saved)"),
    "mawk": configured(r"tested \S*mawk OK"),
    "libyaml": configured(_AUTOMAKE_PASSED, configure="./bootstrap && ./configure"),
    "hello": configured(_AUTOMAKE_PASSED),
    "gperf": configured(r"diff .*test-7\.exp", language="C++"),
    "ed": configured(
        r"tests completed successfully", _OWN, './configure CC="$CC"', needs_a_shell=True
    ),
    "lzip": configured(
        r"tests completed successfully", _OWN, './configure CXX="$CXX"', language="C++"
    ),
    "cjson": cmake(),
    "cmark": cmake("-DCMARK_SHARED=OFF"),
    "expat": cmake(language="C, C++"),
    "jansson": cmake("-DJANSSON_BUILD_DOCS=OFF"),
    "json-c": cmake(test="cd out && USE_VALGRIND=0 ctest --output-on-failure"),
    "yajl": cmake(test="make -C out test test-api", passed=r"\b([1-9]\d*)/\1 tests successful"),
    "fribidi": meson("-Ddocs=false", for_the_host="gen.tab"),
    "serd": meson("-Ddocs=disabled"),
    "tinyxml2": meson(language="C++"),
    # A script of its tests kills processes by name, and listens on every address. So they get
    # processes and a network to themselves.
    "libsrtp2": meson(
        test="unshare -Urnpf --mount-proc sh -c"
        " 'ip link set lo up && meson test -C out -t 10 --print-errorlogs'",
        grants="--listen 0.0.0.0:9999/udp --listen 127.0.0.1:9999/udp --connect 127.0.0.1:9999/udp",
    ),
    "bzip2": make('make CC="$CC" libbz2.a bzip2 bzip2recover', "make test", r"cmp sample3\.tst"),
    "figlet": make(
        *('make CC="$CC" LD="$CC"', "make check", r"All tests passed"),
        cause="`__BEGIN_DECLS`",
    ),
    "http-parser": make("make package test_g test_fast", "make test", r"(?s)(requests okay.*){2}"),
    "lmdb": make('make CC="$CC"', "make test", r"Entries: [1-9]\d*"),
    "lz4": make("make", "make check", r"---- test lz4 dictionary loading"),
    "xxhash": make("make", "make check", r"xxhsum -H3"),
    # Its tests compare it with zlib, which must be built for the sandbox too.
    "libdeflate": make(
        'make CPPFLAGS="-I$ZLIB" LDFLAGS=-Lzlib all test_programs',
        'make CPPFLAGS="-I$ZLIB" LDFLAGS=-Lzlib check',
        r"scripts/check\.sh",
        configure=f'mkdir zlib && cd zlib && "$CC" -O2 -c {_ZLIB} && ar rc libz.a *.o',
    ),
}
