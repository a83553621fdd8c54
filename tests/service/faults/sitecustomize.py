"""Lets an upload make its parser wait, crash or look around. Only these tests put it on the path.

An order is a JSON object after MARK at the end of the file, which is otherwise verified as usual.
"""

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
        if "read" in order:
            seen = json.dumps(_look_around(order))
            finding = verifier.Finding(
                stage=0, rule="not-elf", address=None, message=seen, hint="-"
            )
            return verifier.Report(profile=None, findings=(finding,))
        return real(data, **options)

    verifier.verify = verify


if "occlum_verify.api._workers.parser" in sys.orig_argv:
    _install()
