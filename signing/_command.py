"""Signing through another program, for a hardware token or a key service."""

import binascii
import shlex
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from occlum_verify.common.stopping import postponed

from ._errors import SigningError
from ._files import read_at_most

TIMEOUT_SECONDS = 120  # long enough to touch a token
_MAX_OUTPUT = 1 << 20


class CommandSigner:
    """The message is on standard input and in `{in}`; the signature in `{out}`, or else on
    standard output. No shell is involved. Errors name the program but not its arguments, which
    may hold a PIN.
    """

    def __init__(self, command: str, public_key: bytes) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise SigningError(f"cannot read the signing command: {error}") from None
        if not self._words:
            raise SigningError("the signing command is empty")
        if "=" in self._words[0]:
            raise SigningError("the signing command runs with no shell: start it with 'env'")
        self.public_key = public_key

    def sign(self, message: bytes, /) -> bytes:
        with tempfile.TemporaryDirectory(prefix="occlum-sign-") as name:
            folder = Path(name)
            (folder / "in").write_bytes(message)
            (folder / "out").touch()
            status = self._run(folder)
            if status != 0:
                said = read_at_most(folder / "stderr", _MAX_OUTPUT).decode(errors="replace")
                how = f"exited with status {status}" if status > 0 else f"got signal {-status}"
                raise self._failure(f"{how}: {' '.join(said.split())[-400:]}".removesuffix(": "))
            to_file = any("{out}" in word for word in self._words)
            output = read_at_most(folder / ("out" if to_file else "stdout"), _MAX_OUTPUT)
        return self._decode(output)

    def _run(self, folder: Path) -> int:
        """Files stand in for pipes, which an agent that the command starts would hold open."""
        words = [
            word.replace("{in}", str(folder / "in")).replace("{out}", str(folder / "out"))
            for word in self._words
        ]
        with (
            open(folder / "in", "rb") as stdin,
            open(folder / "stdout", "wb") as stdout,
            open(folder / "stderr", "wb") as stderr,
            ExitStack() as undo,
        ):
            try:
                with postponed():
                    process = subprocess.Popen(words, stdin=stdin, stdout=stdout, stderr=stderr)
                    undo.callback(process.wait)
                    undo.callback(process.kill)
            except OSError as error:
                raise self._failure(f"cannot be run: {error.strerror}") from None
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0.05)
                if stdout.tell() + stderr.tell() > _MAX_OUTPUT:
                    raise self._failure("wrote far more than a signature")
            raise self._failure(f"gave no answer in {TIMEOUT_SECONDS} s")

    def _decode(self, output: bytes) -> bytes:
        if len(output) == 64:
            return output
        text = b"".join(output.split())
        with suppress(binascii.Error):
            if len(text) == 128:
                return binascii.unhexlify(text)
            if len(text) == 88:
                return binascii.a2b_base64(text, strict_mode=True)
        raise self._failure(
            f"gave {len(output)} bytes: expected a signature of 64, raw or in base64 or hex"
        )

    def _failure(self, what: str) -> SigningError:
        return SigningError(f"the signing command '{self._words[0]}' {what}")
