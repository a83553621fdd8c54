"""lighttpd and multi-threaded zstd, built from unmodified source into .cache/.

A target is a profile, or the name of a native compiler.
"""

import contextlib
import re
import shutil
from pathlib import Path

from occlum_verify.toolchain import _cache, _libc
from tests.loader.real import servers, unix
from tests.support import sources, toolchain

sources.PINS["lighttpd"] = (
    *("apt", "lighttpd", "lighttpd_1.4.69.orig.tar.xz", "lighttpd-1.4.69/src"),
    "16ac8db95e719629ba61949b99f8a26feba946a81d185215b28379bb4116b0b4",
)

# What its configure script would find.
LIGHTTPD_HAS = """
    CLOCK_GETTIME EPOLL_CTL EXPLICIT_BZERO FORK GETENTROPY GETOPT_H GETRLIMIT GETUID GMTIME_R
    INET_ATON INET_PTON INTTYPES_H IPV6 JRAND48 LOCALTIME_R LSTAT MADVISE MEMPCPY MKOSTEMP MMAP
    PIPE2 POLL POLL_H PREAD PREADV PWD_H PWRITE PWRITEV SELECT SENDFILE SIGACTION SIGNAL SIGNAL_H
    SOCKLEN_T SRANDOM STDINT_H STDLIB_H STRINGS_H STRING_H STRUCT_TM_GMTOFF SYSLOG_H SYS_EPOLL_H
    SYS_MMAN_H SYS_RESOURCE_H SYS_SELECT_H SYS_SENDFILE_H SYS_TYPES_H SYS_UIO_H SYS_UN_H SYS_WAIT_H
    TIMEGM UNISTD_H WRITEV
"""


def _build(name, target, files, flags):
    """The objects are kept apart, so that a change to libc costs only a link."""
    sandboxed = target in ("gs", *toolchain.PROFILES)
    compiler = unix.compiler(target) if sandboxed else [target, "-static"]
    tools = [_cache.tool_identity("gcc"), _libc.rewriter_key() if sandboxed else ""]

    def compile_(folder):
        for number, path in enumerate(files):
            sources.run([*compiler, "-c", path, *flags, "-o", f"{number}.o"], folder)

    def link(folder):
        sources.run([*compiler, *sorted(objects.iterdir()), *flags, "-o", name], folder)

    words = [flag.replace(str(sources.CACHE), "") for flag in flags]
    objects = sources.cached(f"{name}-{target}-{_cache.key([*tools, *words], files)}", compile_)
    libc = _libc.libc_folder(toolchain.target(target)) if sandboxed else ""
    return sources.cached(f"{name}-linked-{_cache.key([objects.name, libc], [])}", link) / name


def zstd_threads(target):
    root = sources.source("zstd")
    files = [*sorted(root.glob("com*/*.c")), Path(__file__).with_name("zstd_threads.c")]
    flags = ["-O1", "-w", f"-I{root}", "-DZSTD_MULTITHREAD", "-pthread"]
    return _build("zstd-threads", target, files, flags)


def lighttpd(target):
    root = sources.source("lighttpd")

    def generate(folder):
        sources.run(["gcc", "-w", root / "lemon.c", "-o", "lemon"], folder)
        for name in ("configparser.y", "lempar.c"):
            shutil.copy(root / name, folder)
        sources.run(["./lemon", "-q", "-Tlempar.c", "configparser.y"], folder)
        plugins = "PLUGIN_INIT(mod_indexfile)\nPLUGIN_INIT(mod_staticfile)\n"
        (folder / "plugin-static.h").write_text(plugins)
        (folder / "sys").mkdir()  # musl has no sys/queue.h, and the system's stands alone
        shutil.copy("/usr/include/x86_64-linux-gnu/sys/queue.h", folder / "sys")

    generated = sources.cached(f"{root.name}-prepared", generate)
    makefile = (root / "Makefile.am").read_text().replace("\\\n", " ")
    names = " ".join(re.findall(r"^(?:common_)?src ?=(.*)", makefile, re.MULTILINE)).split()
    names += ["mod_indexfile.c", "mod_staticfile.c"]
    files = [(generated if name == "configparser.c" else root) / name for name in names]
    flags = [
        *("-O2", "-w", f"-I{root}", f"-I{generated}", "-DLIGHTTPD_STATIC"),
        *('-DPACKAGE_NAME="lighttpd"', '-DPACKAGE_VERSION="1.4.69"', '-DLIBRARY_DIR="/"'),
        "-DLIGHTTPD_VERSION_ID=0x10445",
        *(f"-DHAVE_{name}" for name in LIGHTTPD_HAS.split()),
    ]
    return _build("lighttpd", target, files, flags)


@contextlib.contextmanager
def serving(folder, command, workers=0):
    """Serves `folder` on loopback, with the server that `command(port, arguments)` starts."""
    with servers.reserved_port() as port:
        (folder / "lighttpd.conf").write_text(
            f'server.document-root = "{folder}"\nserver.bind = "127.0.0.1"\nserver.port = {port}\n'
            f'server.upload-dirs = ("{folder}")\nserver.compat-module-load = "disable"\n'
            'server.modules = ("mod_indexfile", "mod_staticfile")\nserver.max-fds = 1024\n'
            'server.max-keep-alive-requests = 65535\nindex-file.names = ("index.html")\n'
            f"server.max-worker = {workers}\n"
        )
        words = command(port, ["-D", "-f", folder / "lighttpd.conf"])
        with servers.running(words, port, folder) as server:
            server.wait_for("server started")
            yield server.url, server.process
