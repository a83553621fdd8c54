"""Lets an upload make its parser wait, crash or look around. Only these tests put it on the path.

An order is a JSON object after MARK at the end of the file, which is otherwise verified as usual.
"""

import ctypes
import errno
import json
import os
import socket
import sys
import time

MARK = b"\nORDER FOR THE PARSER:"


def _allowed(action):
    try:
        action()
    except PermissionError:
        return False
    return True


def _look_around(order):
    return {
        "environment": dict(os.environ),
        "read": [path for path in order["read"] if _allowed(lambda p=path: open(p).close())],
        "write": _allowed(lambda: open(order["write"], "w").close()),
        "connect": _allowed(lambda: socket.create_connection(("127.0.0.1", order["port"])).close()),
    }


def _make_sockets():
    """How each way to a socket ends. None is connected."""
    libc = ctypes.CDLL(None, use_errno=True)
    stream, datagram = socket.SOCK_STREAM, socket.SOCK_DGRAM
    calls = {
        "tcp": (libc.socket, socket.AF_INET, stream, 0),
        "tcp6": (libc.socket, socket.AF_INET6, stream, 0),
        "mptcp": (libc.socket, socket.AF_INET, stream, socket.IPPROTO_MPTCP),
        "udp": (libc.socket, socket.AF_INET, datagram, 0),
        "unix": (libc.socket, socket.AF_UNIX, stream, 0),
        "netlink": (libc.socket, socket.AF_NETLINK, datagram, 0),
        "pair": (libc.socketpair, socket.AF_UNIX, datagram, 0, (ctypes.c_int * 2)()),
        "io_uring": (libc.syscall, 425, 1, ctypes.create_string_buffer(120)),
    }
    return {
        name: "made" if call(*arguments) >= 0 else errno.errorcode[ctypes.get_errno()]
        for name, (call, *arguments) in calls.items()
    }


def _install():
    from occlum_verify import verifier

    real = verifier.verify

    def verify(data, **options):
        _, found, text = data.rpartition(MARK)
        order = json.loads(text) if found else {}
        if "hold" in order:
            while not os.path.exists(order["hold"]):
                time.sleep(0.02)
        if "crash" in order:
            os.abort()
        if "raise" in order:
            raise RuntimeError("a bug")
        if "allocate" in order:
            bytes(order["allocate"])
        if "read" in order or "sockets" in order:
            seen = json.dumps(_look_around(order) if "read" in order else _make_sockets())
            finding = verifier.Finding(
                stage=0, rule="not-elf", address=None, message=seen, hint="-"
            )
            return verifier.Report(profile=None, findings=(finding,))
        return real(data, **options)

    verifier.verify = verify


if "occlum_verify.api._workers.parser" in sys.orig_argv:
    _install()
