"""The listening socket, and its TLS certificate."""

import errno
import socket
import ssl
from typing import Any

from occlum_verify.api._errors import SetupError


class _Listener(socket.socket):
    """Out of descriptors, asyncio goes on to fail 2,048 more times, with a timer for each."""

    _just_failed = False

    def accept(self) -> tuple[socket.socket, Any]:
        if self._just_failed:
            self._just_failed = False
            raise BlockingIOError
        try:
            return super().accept()
        except OSError as error:
            self._just_failed = error.errno in (errno.EMFILE, errno.ENFILE)
            raise


def listen(host: str, port: int, patience: float) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        listener = _Listener(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SetupError(f"cannot listen on {host} port {port}: {cause}") from None
    # Connections inherit this: the kernel drops a client that stops reading its answer.
    milliseconds = min(int(patience * 1000), 1 << 30)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


class Certificate:
    """Each handshake starts on `context`, and changes to the certificate that was loaded last."""

    def __init__(self, chain: str, key: str | None) -> None:
        self._chain, self._key = chain, key
        self.context = self._newest = self._load(None)
        self.context.sni_callback = self._choose  # called even if the client names no server

    def reload(self) -> None:
        self._newest = self._load("")  # no one is there to type a passphrase

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._newest

    def _load(self, passphrase: str | None) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self._chain, self._key, passphrase)
        except OSError as error:
            raise SetupError(f"cannot use --tls-cert and --tls-key: {error.strerror}") from None
        return context
