"""The only code that uses the key."""

import time
from datetime import UTC, datetime

from occlum_verify import signing
from occlum_verify.api._log import log
from occlum_verify.api._signing.audit import AuditLog
from occlum_verify.api._signing.keyring import Keyring
from occlum_verify.api._store.store import VERIFIER, Store, Task
from occlum_verify.api._store.tokens import Token, Tokens

_HUNG_SECONDS = 10
# Only a real signature can show that the signer is back: a trial might count as a wrong PIN.
_FAILED_SECONDS = 30


class NotSigned(Exception):
    """The message is for the client."""


class Refused(NotSigned):
    """By the trust store."""


class SignerFailed(NotSigned):
    pass


class Notary:
    """For one thread at a time: a hardware token may have one session."""

    def __init__(self, store: Store, tokens: Tokens, keyring: Keyring) -> None:
        self._store, self._tokens, self._keyring = store, tokens, keyring
        self._audit_log = AuditLog(store)
        self._asked_at: float | None = None
        self._failure: tuple[float, signing.Signer] | None = None

    def sign(self, task: Task, *, token_hash: str, job: str, path: str) -> tuple[bytes, int]:
        """The signature block of an approved upload, and the size of the signed file.

        It takes no caller's word: each step reads the store.
        """
        # 1. The token may sign, now.
        if not self.may_sign(token_hash):
            raise NotSigned("its token was revoked")

        # 2. A worker of this revision approved the bytes with this SHA-256.
        report = self._store.report(task) if task.verifier == VERIFIER else None
        if report is None or not report.approved:
            raise NotSigned("it is not approved")

        # 3. The image digest is computed from those bytes.
        digest, size = self._scan(task.sha256)
        token = self.may_sign(token_hash)  # again, since a large file takes seconds
        if token is None:
            raise NotSigned("its token was revoked")

        # 4. Unless the trust store revokes it, the key or this revision, it is signed.
        signer, trust = self._keyring.signer, self._keyring.trust.store
        assert signer is not None
        self._asked_at = time.monotonic()
        try:
            block = signing.sign_digest(digest, report, signer, trust=trust)
            self._failure = None
        except signing.SigningRefused as refused:
            log.warning("job=%s not signed: %s", job, refused)
            raise Refused(str(refused)) from None
        except signing.SigningError as error:
            self._failure = time.monotonic(), signer
            # After a colon may come what a signing command printed, which may be a PIN.
            log.error("job=%s not signed: %s", job, str(error).partition(": ")[0])
            raise SignerFailed("the service's signer failed") from None
        finally:
            self._asked_at = None

        # 5. The signature is on record before anyone sees it.
        self._audit_log.append(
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
        return block, size + len(block)

    def may_sign(self, token_hash: str) -> Token | None:
        token = self._tokens.valid(token_hash)
        return token if token is not None and "sign" in token.scopes else None

    def _scan(self, sha256: str) -> tuple[bytes, int]:
        upload = self._store.upload(sha256)
        try:
            with upload.open("rb") as file:
                return signing.scan(file.fileno(), sha256)
        except (FileNotFoundError, signing.Changed):
            upload.unlink(missing_ok=True)  # so that it can be sent again
            raise NotSigned("the stored copy is lost; send it again") from None
        except signing.Untrusted:
            raise NotSigned("it is not laid out as an approved program is") from None

    def trouble(self) -> str | None:
        """Why a signature is unlikely to be had now."""
        now, asked_at, failure = time.monotonic(), self._asked_at, self._failure
        if asked_at is not None and now - asked_at > _HUNG_SECONDS:
            return f"the signer has not answered for {now - asked_at:.0f} s"
        if failure and now - failure[0] < _FAILED_SECONDS and failure[1] is self._keyring.signer:
            return "the signer failed at its last signature"
        if reason := self._keyring.refusal_of_all():
            return f"the signer may not sign: {reason}"
        return None
