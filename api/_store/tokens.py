"""Bearer tokens. Each is a file named by the token's SHA-256, read at every request."""

import hashlib
import json
import math
import re
import secrets
import threading
import time
from dataclasses import asdict, dataclass, field, replace

from occlum_verify.api._errors import SetupError, try_later
from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store

SCOPES = ("verify", "sign")
QUOTAS = ("queue", "storage")
STRONG_LENGTH = 16


@dataclass(frozen=True, kw_only=True)
class Token:
    """What is known of a token. `id` is random: it may be logged, and tells nothing of the hash."""

    id: str
    hash: str
    name: str
    scopes: list[str]
    created: float
    preset: bool = False
    weak: bool = False
    revoked: bool = False
    quotas: dict[str, int] = field(default_factory=dict)  # in place of the service's; 0 for none


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode("utf-8", "replace")).hexdigest()


def _new(secret: str, name: str, scopes: list[str]) -> Token:
    return Token(
        id=secrets.token_hex(8),
        hash=_hash(secret),
        name=name,
        scopes=[scope for scope in SCOPES if scope in scopes],
        created=time.time(),
        weak=len(secret) < STRONG_LENGTH,
    )


def _encode(token: Token) -> bytes:
    """With no quota, a node of the first release can read it too."""
    record = asdict(token)
    if not token.quotas:
        del record["quotas"]
    return json.dumps(record).encode()


class Tokens:
    def __init__(self, store: Store) -> None:
        self._directory = store.private_directory("tokens")
        self._lock = self._directory / ".lock"
        self._lock.touch()  # now, so that revoking needs no room
        self.admit_weak = True  # until the node is known to listen beyond loopback

    def authenticate(self, secret: str) -> Token | None:
        token = self.valid(_hash(secret))
        return None if token is None or (token.weak and not self.admit_weak) else token

    def valid(self, token_hash: str) -> Token | None:
        token = self._read(token_hash)
        return None if token is None or token.revoked else token

    def all(self) -> list[Token]:
        tokens = filter(None, map(self._read, files.names(self._directory)))
        return sorted(tokens, key=lambda token: token.created)

    def create(self, name: str, scopes: list[str], **quotas: int) -> tuple[Token, str]:
        """A new token and its secret, which is kept nowhere."""
        if not re.fullmatch(r"[\w.@:/+ -]{1,64}", name):
            raise SetupError("a token's name is 1 to 64 letters, digits, spaces and .@:/+-_")
        secret = "ocv_" + secrets.token_urlsafe(32)
        return self._write(replace(_new(secret, name, scopes), quotas=quotas)), secret

    def create_first(self) -> str | None:
        """The secret of a token with both scopes, if the store never had a token."""
        with files.locked(self._lock):
            return None if self.all() else self.create("first", list(SCOPES))[1]

    def preset(self, secret: str) -> Token:
        """Admit the operator's token in place of any earlier preset. A revoked one stays so."""
        with files.locked(self._lock):
            known = self._read(_hash(secret))
            if known is not None:
                return known
            for earlier in self.all():
                if earlier.preset:
                    self._revoke(earlier)
            return self._write(replace(_new(secret, "preset", list(SCOPES)), preset=True))

    def revoke(self, token_id: str) -> Token:
        with files.locked(self._lock):
            return self._revoke(self._with_id(token_id))

    def set_quotas(self, token_id: str, **quotas: int) -> Token:
        with files.locked(self._lock):  # or this could undo a revocation
            token = self._with_id(token_id)
            return self._write(replace(token, quotas=token.quotas | quotas))

    def _with_id(self, token_id: str) -> Token:
        for token in self.all():
            if token.id == token_id:
                return token
        raise SetupError("no token has that ID; `occlum-serve token list` shows them")

    def _revoke(self, token: Token) -> Token:
        token = replace(token, revoked=True)
        try:
            return self._write(token)
        except OSError as error:
            if error.errno not in files.FULL:
                raise
        # The new record is no longer, so it fits where the old one is. Torn, it admits no one.
        path = self._directory / token.hash
        with path.open("r+b") as file:
            file.write(_encode(token).ljust(path.stat().st_size))
        files.sync(path)
        return token

    def _read(self, token_hash: str) -> Token | None:
        record = files.read_json(self._directory / token_hash)
        return None if record is None else Token(**record)

    def _write(self, token: Token) -> Token:
        files.write(self._directory / token.hash, _encode(token), durable=True)
        return token


class RateLimit:
    """A bucket for each token that holds a minute's requests and refills steadily."""

    def __init__(self, per_minute: int) -> None:
        self._size = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def charge(self, token: Token) -> None:
        if not self._size:
            return
        with self._lock:
            now = time.monotonic()
            level, then = self._buckets.get(token.id, (self._size, now))
            level = min(self._size, level + (now - then) * self._size / 60)
            if level < 1:
                wait = math.ceil((1 - level) * 60 / self._size)
                raise try_later(429, f"a token may make {self._size} requests a minute", wait)
            self._buckets[token.id] = (level - 1, now)
