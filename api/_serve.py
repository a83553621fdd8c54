"""Starts an API node or a worker node, and stops it cleanly."""

import argparse
import ipaddress
import logging
import os
import re
import resource
import signal
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from types import FrameType

from occlum_verify.api._errors import SetupError
from occlum_verify.api._queue.queue import Queue, open_queue
from occlum_verify.api._store.store import Store
from occlum_verify.api._store.tokens import STRONG_LENGTH
from occlum_verify.api._workers import confine
from occlum_verify.api._workers.worker import Limits, Workers

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}

_log = logging.getLogger("occlum-serve")


def _prepare() -> None:
    confine.hide_memory()
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S%z",
    )
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))


def _workers(options: argparse.Namespace, store: Store, queue: Queue, *, wanted: bool) -> Workers:
    count = options.workers
    if count is None:
        count = min(8, len(os.sched_getaffinity(0))) if wanted else 0
    return Workers(count, store, queue, Limits(options.job_timeout, options.job_memory))


def work(options: argparse.Namespace) -> None:
    if options.workers == 0:
        raise SetupError("a worker node needs --workers above 0")
    _prepare()
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    store = Store(options.data_dir)
    with _workers(options, store, open_queue(store, options.redis), wanted=True) as workers:
        workers.check_confinement(store.root, [])
        _log.info("working on %s", store.root)
        signal.sigwait(_STOP_SIGNALS)
        workers.stop_taking()
        _log.info("draining")


def _listen(options: argparse.Namespace) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            options.host, options.port, type=socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SetupError(f"cannot listen on {options.host} port {options.port}: {cause}") from None
    # Connections inherit this: the kernel drops a client that stops reading its answer.
    milliseconds = min(int(options.client_timeout * 1000), 1 << 30)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def _tls(options: argparse.Namespace) -> ssl.SSLContext | None:
    if options.tls_cert is None:
        if options.tls_key is not None:
            raise SetupError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.tls_cert, options.tls_key)
    except OSError as error:
        raise SetupError(f"cannot use --tls-cert and --tls-key: {error.strerror}") from None
    return context


def _preset_token(exposed: bool) -> str | None:
    secret = os.environ.pop("OCCLUM_SERVE_TOKEN", "").strip()
    if not re.fullmatch("[!-~]{0,1024}", secret):
        raise SetupError("OCCLUM_SERVE_TOKEN must be printable ASCII with no spaces")
    if exposed and 0 < len(secret) < STRONG_LENGTH:
        raise SetupError(
            f"beyond loopback, OCCLUM_SERVE_TOKEN needs {STRONG_LENGTH} characters or more; "
            "`openssl rand -hex 32` makes one"
        )
    return secret or None


def serve(options: argparse.Namespace) -> None:
    import uvicorn

    from occlum_verify.api._http.app import create_app
    from occlum_verify.api._http.edge import impatient_protocol
    from occlum_verify.api._node import Node
    from occlum_verify.signing import PASSPHRASE_FILE, load_signer

    _prepare()
    signer = load_signer(options.key, public_key=options.public_key) if options.key else None
    tls = _tls(options)
    listener = _listen(options)
    host, port = listener.getsockname()[:2]
    exposed = not ipaddress.ip_address(host).is_loopback
    preset = _preset_token(exposed)
    url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    store = Store(options.data_dir)
    node = Node(options, store, open_queue(store, options.redis), signer)
    if preset is not None:
        if node.tokens.preset(preset).revoked:
            _log.warning("the token in OCCLUM_SERVE_TOKEN was revoked, and stays so")
    elif first := node.tokens.create_first():
        print(f"First token, with both scopes. It is shown only now:\n\n  {first}\n", flush=True)
    node.tokens.admit_weak = not exposed
    for token in node.tokens.all():
        if token.weak and not token.revoked:
            _log.warning("token %s is short enough to guess, and works only on loopback", token.id)
    if exposed and tls is None:
        _log.warning("tokens cross the network in clear: give --tls-cert, or use a TLS proxy")

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            """Unlike uvicorn's, this does not raise the signal again, which would cut the drain."""
            self.force_exit = self.should_exit and sig == signal.SIGINT
            self.should_exit = node.draining = True

        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            key = f"key ID {node.notary.key_id}" if node.notary else "no key (--key)"
            _log.info("listening on %s with %s, data in %s", url, key, store.root)

    server = Server(
        uvicorn.Config(
            create_app(node),
            http=impatient_protocol(options.client_timeout),
            ws="none",
            loop="asyncio",
            lifespan="on",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ssl_context_factory=None if tls is None else lambda *_: tls,
            timeout_graceful_shutdown=int(options.answer_timeout) + 1,
        )
    )
    for stop in _STOP_SIGNALS:
        signal.signal(stop, server.handle_exit)
    with _workers(options, store, node.queue, wanted=not options.redis) as workers:
        keys = [options.tls_key or options.tls_cert, os.environ.get(PASSPHRASE_FILE)]
        keys.append(options.key and options.key.removeprefix("file:"))
        workers.check_confinement(store.root, [Path(k) for k in keys if k and os.path.exists(k)])
        server.run([listener])
    _log.info("stopped")
