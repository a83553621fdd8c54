"""Unix programs, built from unmodified source by their own build systems into .cache/.

    program("dash", "gs2")       # an ELF that is not yet verified or signed
    program("dash", "musl-gcc")  # its native twin

A tree is compiled once. When libc changes, only its last link is run again.
"""

import inspect
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from occlum_verify.toolchain import _cache, _libc, _tools
from tests.support import loader, toolchain
from tests.support.sources import cached, run, source

NATIVE = "musl-gcc"
_CROSS = ["--host=x86_64-linux-musl", "--disable-dependency-tracking", "CFLAGS=-O2"]

# Stands in for the compiler, and keeps the arguments of the link that makes the program.
_RECORDER = """#!/bin/sh
case " $* " in *" -o {name} "*) printf '%s\\0' "$@" >last-link;; esac
exec {compiler} "$@"
"""

# The rest of busybox administers a machine: its devices, network, mounts, log-ins and modules.
_BUSYBOX_FOLDERS = ("archival", "coreutils", "debianutils", "editors", "findutils", "procps")
_BUSYBOX_OTHERS = """
    ASH SH_IS_ASH BASH_IS_NONE BUSYBOX BC DC CAL FLOCK GETOPT HEXDUMP HOSTNAME LESS REV SETSID
    STRINGS TIME XXD
"""


def _dash(folder, cc, _target):
    run(["./configure", *_CROSS, f"CC={cc}"], folder)
    run(["make"], folder)


def _busybox(folder, cc, _target):
    run(["make", "defconfig", "HOSTCFLAGS=-O0"], folder)
    unwanted = {
        name
        for path in folder.rglob("*.c")
        if path.relative_to(folder).parts[0] not in _BUSYBOX_FOLDERS
        for name in re.findall(r"(?m)^//applet: *IF_(\w+)\(", path.read_text(errors="replace"))
    } - set(_BUSYBOX_OTHERS.split())
    unwanted |= {"SHA1_HWACCEL", "SHELL_HUSH", "FEATURE_UTMP", "FEATURE_WTMP"}
    config = folder / ".config"
    pattern = f"(?m)^(CONFIG_(?:{'|'.join(unwanted)}))=y$"
    config.write_text(re.sub(pattern, r"# \1 is not set", config.read_text()))
    run(["sh", "-c", "yes '' | make oldconfig HOSTCFLAGS=-O0"], folder)
    run(["make", f"CC={cc}", "HOSTCFLAGS=-O0", "busybox_unstripped"], folder)


def _make(folder, cc, _target):
    """Debian's archive lacks the manual and ./configure, and names one Makefile twice."""
    script = folder / "configure.ac"
    script.write_text(script.read_text().replace("po/Makefile.in Makefile", "po/Makefile.in"))
    for command in ("aclocal -I m4", "autoheader", "autoconf", "automake --add-missing --copy"):
        run(command.split(), folder)
    run(["./configure", *_CROSS, f"CC={cc}", "--disable-nls", "--disable-load"], folder)
    run(["make", "-C", "lib"], folder)
    run(["make", "make"], folder)


def _redis(folder, cc, _target):
    settings = [f"CC={cc}", "MALLOC=libc", "OPTIMIZATION=-O2", "DEBUG=", "USE_SYSTEMD=no"]
    run(["make", "-C", "src", *settings, "redis-server"], folder)


def _nginx(folder, cc, target):
    """Its configure script runs what it compiles."""
    without = [f"--without-http_{name}_module" for name in ("rewrite", "gzip", "auth_basic")]
    session = [] if target == NATIVE else [Path(sys.executable).with_name("occlum-run"), "--dev"]
    configure = [*session, "./configure", f"--with-cc={cc}", *without]
    run(configure, folder, OCCLUM_LOAD=str(loader.loader()))
    run(["make", "-f", "objs/Makefile", f"CC={cc}", "CFLAGS=-O2", "binary"], folder)


def _libevent(folder, cc, _target):
    without = ("shared", "openssl", "samples", "libevent-regress", "debug-mode")
    run(["./configure", *_CROSS, f"CC={cc}", *(f"--disable-{each}" for each in without)], folder)
    run(["make", "include/event2/event-config.h", "libevent.la"], folder)
    (folder / "lib").symlink_to(".libs")


def _memcached(folder, cc, target):
    libevent = f"--with-libevent={tree('libevent', target)}"
    run(["./configure", *_CROSS, f"CC={cc}", libevent, "--disable-docs"], folder)
    run(["make", "memcached"], folder)


# name: (how it is built, the folder of its last link, what that link writes)
_RECIPES = {
    "dash": (_dash, "src", "dash"),
    "busybox": (_busybox, "", "busybox_unstripped"),
    "make": (_make, "", "make"),
    "redis": (_redis, "src", "redis-server"),
    "nginx": (_nginx, "", "objs/nginx"),
    "libevent": (_libevent, "", "nothing"),
    "memcached": (_memcached, "", "memcached"),
}


def compiler(target) -> list[str]:
    if target == NATIVE:  # Debian's lacks Linux's headers and crypt.h
        headers = Path(_tools.libc_sources(), "include")
        names = ("x86-linux-any", "any-linux-any", "generic-musl")
        return [NATIVE, "-static", *(f"-idirafter{headers / name}" for name in names)]
    return [str(Path(sys.executable).with_name("occlum-cc")), *toolchain.choice(target)]


def tree(name, target) -> Path:
    """The source, with all that its build has left there."""
    recipe, _, output = _RECIPES[name]

    def build(folder):
        shutil.copytree(source(name), folder, symlinks=True, dirs_exist_ok=True)
        recorder = folder / "recording-cc"
        recorder.write_text(_RECORDER.format(name=output, compiler=shlex.join(compiler(target))))
        recorder.chmod(0o755)
        recipe(folder, recorder, target)

    words = [source(name).name, inspect.getsource(recipe), _cache.tool_identity("gcc")]
    if target != NATIVE:
        words += [_libc.rewriter_key(), _libc.musl_key(toolchain.target(target))]
    return cached(f"{name}-{target}-{_cache.key(words, [])}", build, "unix")


def last_link(name, target) -> tuple[list[str], Path]:
    """Its arguments, less those that name an output, and the folder in which they hold."""
    folder = tree(name, target) / _RECIPES[name][1]
    words = (folder / "last-link").read_text().split("\0")[:-1]
    del words[words.index("-o") : words.index("-o") + 2]
    return [word for word in words if not word.startswith("-Wl,-Map")], folder


def program(name, target) -> Path:
    _, inside, output = _RECIPES[name]
    built = tree(name, target)
    if target == NATIVE:
        return built / inside / output

    def link(folder):
        words, start = last_link(name, target)
        run([*compiler(target), *words, "-o", folder / name], start)

    libc = os.path.basename(_libc.libc_folder(toolchain.target(target)))
    key = _cache.key([built.name, libc], sorted(Path(_tools.HERE, "_link").glob("*.*")))
    return cached(f"{name}-linked-{key}", link, "unix") / name


def install(folder, target, *names) -> Path:
    """Fills `folder` with programs, approved and signed unless native, to be granted as /bin.

    busybox brings a link for each applet. `sh` is dash if that is among the names.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        if target == NATIVE:
            shutil.copy(program(name, target), folder / name)
        else:
            loader.approve(program(name, target), folder / name).chmod(0o755)
    if "dash" in names:
        (folder / "sh").symlink_to("dash")
    if "busybox" in names:
        table = (tree("busybox", target) / "include/applet_tables.h").read_text()
        for applet in re.findall(r'(?m)^"(.+)" "\\0"$', table):
            if not (folder / applet).exists():
                (folder / applet).symlink_to("busybox")
    return folder
