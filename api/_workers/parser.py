"""The process that parses uploads: `python -m occlum_verify.api._workers.parser MEMORY`.

Its standard input is a socket to its worker. Each request is a task's name with an open file;
each reply is a length and a JSON object. It is given no key, token, queue or directory.
"""

import errno
import hashlib
import json
import os
import re
import signal
import socket
import struct
import sys
import traceback
from typing import Any, NoReturn

from occlum_verify import verifier
from occlum_verify.api._store.store import VERIFIER, Task
from occlum_verify.api._workers import confine

LENGTH = struct.Struct("<Q")
_NO_MAPPING = re.compile("failed to map segment|cannot map zero-fill|[Cc]annot allocate memory")


def _answer(task: Task, descriptor: int) -> dict[str, Any]:
    with open(descriptor, "rb") as file:
        data = file.read()
    if hashlib.sha256(data).hexdigest() != task.sha256:
        return {"damaged": True}
    report = verifier.verify(
        data, require_profile=task.require_profile, require_policy=task.require_policy
    )
    if report.findings and not any(finding.hint for finding in report.findings):
        _raise_what_spoilt(data, task)
    if task.kind == "verify":
        return {"value": report.to_dict()}
    from occlum_verify.explain import survey

    return {"value": survey(data, report)}


def _raise_what_spoilt(data: bytes, task: Task) -> NoReturn:
    """`verify` leaves findings bare if explaining them meets a fault. They must not be cached."""
    from occlum_verify.explain import describe
    from occlum_verify.verifier.stages import check

    describe(data, check(data, task.require_profile, task.require_policy))
    raise MemoryError  # it fails only at times, and memory is all that varies here


def _for_want_of_memory(error: BaseException | None) -> bool:
    """Python, the kernel and the dynamic loader each say so in their own way."""
    if error is None:
        return False
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, OSError | ImportError) and _NO_MAPPING.search(str(error)) is not None)
        or _for_want_of_memory(error.__context__)
    )


def _send(channel: socket.socket, reply: dict[str, Any]) -> None:
    body = json.dumps(reply).encode()
    channel.sendall(LENGTH.pack(len(body)) + body)


def main() -> None:
    confine.die_with_parent()
    for stop in (signal.SIGTERM, signal.SIGINT):  # the worker drains, and then ends this process
        signal.signal(stop, signal.SIG_IGN)
    channel = socket.socket(fileno=os.dup(0))
    verifier.verify(b"")  # so that the first upload finds it loaded
    readable = confine.code_paths()
    confined = confine.confine(readable)
    offline = confine.deny_sockets()
    confine.limit_memory(int(sys.argv[1]))
    for standard in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    confinement = {"confined": confined, "offline": offline, "reads": list(map(str, readable))}
    _send(channel, {"verifier": VERIFIER, **confinement})

    while True:
        name, descriptors, _, _ = socket.recv_fds(channel, 256, 1)
        task = Task.parse(name.decode())
        if task is None:
            return
        try:
            reply = _answer(task, descriptors[0])
        except Exception as error:
            reply = {"out_of_memory": True} if _for_want_of_memory(error) else {}
            reply = reply or {"bug": traceback.format_exc()}
        _send(channel, {**reply, "task": task.name})


if __name__ == "__main__":
    main()
