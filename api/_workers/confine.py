"""Linux's means of keeping a process that parses uploads away from the key and the store."""

import ctypes
import errno
import os
import resource
import signal
import struct
import sys
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_FILE_RIGHTS_SINCE_ABI = {1: (1 << 13) - 1, 2: 1 << 13, 3: 1 << 14, 5: 1 << 15, 9: 1 << 16}
_TCP_SINCE_ABI, _SCOPES_SINCE_ABI = 4, 6

_PACKAGES = ("api", "common", "disasm", "explain", "rangeanalysis", "signing", "verifier")
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 22, 2
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06  # classic BPF
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000 | errno.EACCES
_X32 = 1 << 30
_IO_URING = (425, 426, 427)  # whose requests open and connect sockets unseen by seccomp
# The audit number of each architecture, and its socket, socketpair, bind and connect.
_SOCKET_CALLS = {
    "x86_64": (0xC000003E, (41, 53, 49, 42)),
    "aarch64": (0xC00000B7, (198, 199, 200, 203)),
}

_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/fonts", "/var/cache/fontconfig")


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _prctl(option: int, value: int) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _syscall(*arguments: int | bytes | None) -> int:
    return int(_libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


def hide_memory() -> None:
    """No core file, and no other process of this user reads this one's memory or environment."""
    _prctl(_PR_SET_DUMPABLE, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def limit_memory(size: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    size = size if hard == resource.RLIM_INFINITY else min(size, hard)
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def code_paths() -> list[Path]:
    """Where Python, this package and the system keep their code."""
    here = Path(__file__).resolve().parents[2]
    package = (here / name for name in _PACKAGES)
    paths = [*map(Path, (*filter(None, sys.path), *_SYSTEM)), *package]
    return [path.resolve() for path in paths if path.exists()]


def confine(readable: list[Path]) -> bool:
    """With Landlock, give up all but reading `readable`. False if the kernel has no Landlock."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    abi = _syscall(_CREATE_RULESET, None, 0, 1)
    if abi < 1:
        return False
    files = sum(rights for since, rights in _FILE_RIGHTS_SINCE_ABI.items() if abi >= since)
    tcp = 0b11 if abi >= _TCP_SINCE_ABI else 0  # bind, connect
    scopes = 0b11 if abi >= _SCOPES_SINCE_ABI else 0  # abstract sockets, signals
    denied = struct.pack("=QQQ", files, tcp, scopes)
    ruleset = _checked(_syscall(_CREATE_RULESET, denied, len(denied), 0))
    rules = {p: _EXECUTE | _READ_FILE | (_READ_DIR if p.is_dir() else 0) for p in readable}
    rules[Path(os.devnull)] = _READ_FILE | _WRITE_FILE
    for path, rights in rules.items():
        descriptor = os.open(path, os.O_PATH)
        _checked(_syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0))
        os.close(descriptor)
    _checked(_syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
    return True


def deny_sockets() -> bool:
    """With seccomp, give up making sockets of any kind. False if this system cannot.

    Landlock knows only plain TCP. The filter is written out here because libseccomp would be a
    system package to install, and seccompy lets calls through by their x32 numbers.
    """
    if os.uname().machine not in _SOCKET_CALLS or sys.maxsize < 1 << 32:
        return False
    architecture, calls = _SOCKET_CALLS[os.uname().machine]
    fail = (_RETURN, 0, 0, _FAIL)
    # An instruction is a code, how many to skip if its test holds and if not, and a value.
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), fail]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), fail]
    for number in (*calls, *_IO_URING):
        program += [(_IF_EQUAL, 0, 1, number), fail]
    program += [(_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    return bool(_libc.prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_SECCOMP_MODE_FILTER), header) == 0)
