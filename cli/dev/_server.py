"""Verifies and signs a session's programs, until the process that started it ends.

The key exists only in this process and its forks. Each program gets a fork, so that a crash is no
verdict. Signatures are left in the session's folder, where occlum-dev finds them without asking.
"""

import os
import re
import select
import shutil
import signal
import socketserver
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from occlum_verify.common.errors import Failed, describe_error
from occlum_verify.common.escape import printable
from occlum_verify.disasm.policy import MAX_FILE

if TYPE_CHECKING:
    from occlum_verify.signing import Signer

_QUESTION = re.compile(rb"([0-9a-f]{32})([^\0]*)\0")


def start(folder: str, signer: "Signer") -> None:
    """The server is no child of the caller, which is about to become another program."""
    session, ended = os.open(folder, os.O_RDONLY | os.O_DIRECTORY), os.pidfd_open(os.getpid())
    server = _Server(session, signer)
    if child := os.fork():
        with suppress(ChildProcessError):  # SIGCHLD is ignored
            if os.waitpid(child, 0)[1]:
                raise Failed("cannot start the verifier's process")
        return
    status = 1
    try:
        os.setsid()
        if not os.fork():
            _let_go([session, ended, server.fileno()])
            server.serve_until(ended, folder)
        status = 0
    finally:
        os._exit(status)


def _let_go(kept: list[int]) -> None:
    """Whoever reads the command's output must see its end when the command ends."""
    null = os.open(os.devnull, os.O_RDWR)
    for number in {int(name) for name in os.listdir("/proc/self/fd")} - {null, *kept}:
        os.dup2(null, number)
    sys.path[:] = [each for each in sys.path if os.path.realpath(each) != os.getcwd()]
    os.chdir("/")  # programs can write the folder that this leaves, so nothing is imported from it
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = 1024

    def __init__(self, session: int, signer: "Signer") -> None:
        self.folder = f"/proc/self/fd/{session}"  # short enough for a socket, and never replaced
        self.signer = signer
        super().__init__(f"{self.folder}/verifier", _Question)

    def serve_until(self, ended: int, folder: str) -> None:
        try:
            # Once, and not in each fork.
            import occlum_verify.verifier.revision
            import occlum_verify.verifier.verdict  # noqa: F401

            while ended not in select.select([self.fileno(), ended], [], [])[0]:
                self.handle_request()
                self.service_actions()
        finally:
            for child in self.active_children or ():
                os.kill(child, signal.SIGKILL)
            self.server_close()
            _remove(folder)


def _remove(folder: str) -> None:
    """Tests leave folders that may not be written."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


class _Question(socketserver.StreamRequestHandler):
    server: _Server

    def handle(self) -> None:
        text = self.rfile.read(MAX_FILE + (1 << 16))
        if not (question := _QUESTION.match(text)):
            return
        name, program = map(os.fsdecode, question.groups())
        try:
            answer = self._answer(name, program, text[question.end() :])
        except Exception as error:
            answer = f"-occlum-run: error: {printable(describe_error(error))}\n".encode()
        self.wfile.write(answer)

    def _answer(self, name: str, program: str, data: bytes) -> bytes:
        from occlum_verify import signing, verifier

        report = verifier.verify(data)
        if not report.approved:
            from occlum_verify import reports

            text = reports.render_text(
                [reports.Result(path=program, report=report)], reports.Style()
            )
            return b"-" + text.encode(errors="backslashreplace")
        block = signing.sign_approved(data, report, self.server.signer)
        path = f"{self.server.folder}/{name}"
        with suppress(OSError):  # then the program is verified again next time
            with open(new := f"{path}.{os.getpid()}", "xb") as file:
                file.write(block)
            os.replace(new, path)
        return b"+" + block
