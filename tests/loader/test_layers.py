"""Only platform/ calls the host, and a folder uses only the folders below it."""

import functools
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import loader

# From the top. Folders in one row may not use each other.
LAYERS = [
    ["runtime"],
    ["runtime/gate"],
    ["runtime/syscalls", "runtime/proc"],
    ["runtime/terminal"],
    ["runtime/process"],
    ["runtime/domain"],
    ["runtime/image"],
    ["runtime/fs"],
    ["runtime/net", "runtime/ipc"],
    ["runtime/file"],
    ["runtime/base"],
    ["platform", "efs"],
    ["core"],
    ["include"],
]
DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}

# What a port's C library must supply: an allocator, and functions that only compute.
LIBC = {
    *("aligned_alloc", "calloc", "free", "malloc", "realloc", "strdup"),
    *("memchr", "memcmp", "memcpy", "memmem", "memmove", "memrchr", "memset", "stpcpy"),
    *("strchr", "strchrnul", "strcmp", "strcpy", "strcspn", "strlen", "strncmp", "strnlen"),
    *("strrchr", "strspn", "strtoul", "inet_pton", "snprintf", "sprintf", "vsnprintf"),
    *("tdelete", "tfind", "tsearch"),
    *("inet_ntop", "sigabbrev_np", "strerror", "strerrorname_np"),
    *("_GLOBAL_OFFSET_TABLE_", "__stack_chk_fail"),
}
COMPILE = ["cc", "-D_GNU_SOURCE", "-I.", "-Iinclude", "-Iruntime", f"-I{loader.SOURCE}/build"]


def output(*words, cwd=None):
    return subprocess.check_output(words, cwd=cwd, text=True)


def layer(path):
    return "/".join(path.parent.parts[: 2 if path.parts[0] == "runtime" else 1])


def may_use(user, used):
    return layer(user) == layer(used) or DEPTH[layer(user)] < DEPTH[layer(used)]


def is_for_one_host(path):
    return path.parts[0] == "platform" and len(path.parts) > 2


def wrong_includes(root, sources):
    """The preprocessor says what each file reads, however the include is spelt."""
    rules = output(*COMPILE, "-MM", "-xc", *sources, cwd=root).replace("\\\n", "").splitlines()
    found = set()
    for source, rule in zip(sources, rules, strict=True):
        for name in rule.split()[2:]:
            header = (root / name).resolve()
            if header.parent == (loader.SOURCE / "build").resolve():
                continue
            header = header.relative_to(root.resolve())
            private = is_for_one_host(header) and header.parent != source.parent
            if private or not may_use(source, header):
                found.add(f"{source} includes {header}")
    return found


@functools.cache
def symbols(path, *options):
    """With no target, nm first loads each linker plug-in, which takes 15 times as long."""
    return output("nm", "--target=elf64-x86-64", "--just-symbols", *options, path).split()


@functools.cache
def holds_a_system_call(path):
    return re.search(r"\t(syscall|sysenter|int )", output("objdump", "-d", path))


def is_libc(name):
    """_FORTIFY_SOURCE and newer C standards rename some functions."""
    return name in LIBC or re.sub(r"^__(isoc\d+_)?|_chk$", "", name) in LIBC


def wrong_calls(objects):
    """`objects` maps each source to its object file."""
    homes = {
        name: source
        for source, path in objects.items()
        for name in symbols(path, "--extern-only", "--defined-only")
    }
    interface = "".join(path.read_text() for path in loader.SOURCE.glob("platform/*.h"))
    found = set()
    for source, path in objects.items():
        portable = source.parts[0] == "runtime"
        if portable and holds_a_system_call(path):
            found.add(f"{source} holds a system call")
        for name in symbols(path, "--undefined-only"):
            if name in homes:
                private = is_for_one_host(homes[name]) and not re.search(rf"\b{name}\(", interface)
                wrong = (portable and private) or not may_use(source, homes[name])
            else:
                wrong = portable and not is_libc(name)
            if wrong:
                found.add(f"{source} calls {name}")
    return found


def files(*suffixes):
    return sorted(
        path.relative_to(loader.SOURCE)
        for folder in ("runtime", "platform", "core", "include")
        for path in (loader.SOURCE / folder).rglob("*")
        if path.suffix in suffixes
    )


@pytest.fixture(scope="module")
def objects():
    loader.loader()
    built = {path: loader.SOURCE / "build" / path.with_suffix(".o") for path in files(".c", ".S")}
    return built | {Path("efs/efs.h"): loader.SOURCE / "build/efs.o"}


@pytest.mark.usefixtures("objects")
def test_folders_include_only_downward():
    sources = [*files(".c", ".h"), Path("efs/efs.h")]
    assert {layer(path) for path in sources} == set(DEPTH)
    assert wrong_includes(loader.SOURCE, sources) == set()


def test_only_the_platform_calls_the_host_and_calls_go_downward(objects):
    assert wrong_calls(objects) == set()


def test_the_platforms_interface_knows_no_system_call_number():
    headers = sorted(loader.SOURCE.glob("platform/*.h"))
    text = output(*COMPILE, "-E", "-dD", *headers, cwd=loader.SOURCE)
    assert "platform_file_read" in text
    assert re.findall(r"\b(?:SYS_[a-z]|__NR_)\w+", text) == []


@pytest.mark.parametrize(
    ("source", "spelling", "wrong"),
    [
        ("runtime/fs/new.c", '"file/a.h"', None),
        ("runtime/fs/new.c", '"domain/a.h"', "runtime/domain/a.h"),
        ("runtime/fs/new.h", '"../domain/a.h"', "runtime/domain/a.h"),
        ("runtime/fs/new.c", "<a.h>", "runtime/a.h"),
        ("runtime/net/new.c", '"ipc/a.h"', "runtime/ipc/a.h"),
        ("runtime/fs/new.c", '"platform/linux/a.h"', "platform/linux/a.h"),
        ("platform/linux/new.c", '"platform/linux/a.h"', None),
        ("platform/linux/new.c", '"base/a.h"', "runtime/base/a.h"),
    ],
)
def test_a_planted_include_is_caught(tmp_path, source, spelling, wrong):
    for folder in [*DEPTH, "platform/linux"]:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        if folder not in ("include", "runtime/fs"):
            (tmp_path / folder / "a.h").write_text(f"/* {folder} */")
    (tmp_path / source).write_text(f"#include {spelling}\n")
    expected = {f"{source} includes {wrong}"} if wrong else set()
    assert wrong_includes(tmp_path, [Path(source)]) == expected


@pytest.mark.parametrize(
    ("body", "wrong"),
    [
        ("void platform_yield(void); platform_yield();", None),
        ("int sched_yield(void); sched_yield();", "calls sched_yield"),
        ("long syscall(long, ...); syscall(24);", "calls syscall"),
        ('__asm__("syscall");', "holds a system call"),
        ("void host_block(void); host_block();", "calls host_block"),
        ("void gate(void); gate();", "calls gate"),
    ],
)
def test_a_planted_call_is_caught(objects, tmp_path, body, wrong):
    (tmp_path / "new.c").write_text(f"void planted(void) {{ {body} }}")
    output("cc", "-c", "new.c", cwd=tmp_path)
    source = Path("runtime/base/new.c")
    expected = {f"{source} {wrong}"} if wrong else set()
    assert wrong_calls(objects | {source: tmp_path / "new.o"}) == expected
