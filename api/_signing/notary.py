"""The only code that uses the key, and the audit log that it writes first."""

import json
import logging
import os
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from occlum_verify import signing
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store, Task
from occlum_verify.api._store.tokens import Tokens

_log = logging.getLogger("occlum-serve")


class NotSigned(Exception):
    """The message is for the client."""


class SignerFailed(NotSigned):
    pass


class Notary:
    def __init__(self, store: Store, tokens: Tokens, signer: signing.Signer) -> None:
        self._store, self._tokens, self._signer = store, tokens, signer
        self._one_at_a_time = threading.Lock()  # a hardware token may have one session
        self._audit_log = store.private / "audit.log"
        self.key_id = signing.key_id(signer.public_key).hex()
        with files.locked(self._audit_log, flags=os.O_CREAT | os.O_APPEND):
            files.sync(store.private)

    def sign(self, task: Task, *, token_hash: str, job: str, path: str) -> tuple[bytes, int]:
        """The signature block of an approved upload, and the size of the signed file.

        It takes no caller's word: each step reads the store.
        """
        # 1. The token may sign, now.
        token = self._tokens.valid(token_hash)
        if token is None or "sign" not in token.scopes:
            raise NotSigned("its token was revoked")

        # 2. A worker of this revision approved the bytes with this SHA-256.
        report = self._store.report(task)
        if report is None or report.profile is None or not report.approved:
            raise NotSigned("it is not approved")

        # 3. These are those bytes. They are read once.
        data = self._store.intact_upload(task.sha256)
        if data is None:
            raise NotSigned("the stored copy is lost; send it again")

        # 4. The image digest is computed from them, and signed.
        try:
            with self._one_at_a_time:
                block = signing.sign_approved(data, report.profile, self._signer)
        except (signing.SigningError, signing.Untrusted) as error:
            # After a colon may come what a signing command printed, which may be a PIN.
            _log.error("job=%s not signed: %s", job, str(error).partition(": ")[0])
            raise SignerFailed("the service's signer failed") from None

        # 5. The signature is on record before anyone sees it.
        self._record(
            {
                "version": 1,
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "token": token.id,
                "token_name": token.name,
                "job": job,
                "path": path,
                "sha256": task.sha256,
                **signing.read_block(block).to_dict(),
            }
        )
        return block, len(signing.attach(data, block))

    def _record(self, entry: dict[str, Any]) -> None:
        """Add a whole line and flush it to the disk, or raise OSError."""
        line = json.dumps(entry).encode() + b"\n"
        with files.locked(self._audit_log, flags=os.O_CREAT | os.O_APPEND) as log:
            end = os.fstat(log).st_size
            if end == 0:  # the log was rotated
                files.sync(self._store.private)
            elif os.pread(log, 1, end - 1) != b"\n":  # a crash tore the last line
                line = b"\n" + line
            try:
                while line:
                    line = line[os.write(log, line) :]
                os.fsync(log)
            except OSError:
                with suppress(OSError):
                    os.ftruncate(log, end)
                raise
