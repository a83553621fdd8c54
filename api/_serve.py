"""Starts an API node or a worker node, and stops it cleanly."""

import argparse
import ipaddress
import os
import re
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType

from occlum_verify.api._errors import SetupError
from occlum_verify.api._log import log, start_logging
from occlum_verify.api._queue.embedded import EmbeddedQueue
from occlum_verify.api._queue.queue import Queue
from occlum_verify.api._queue.shared import RedisQueue
from occlum_verify.api._store.store import Store
from occlum_verify.api._store.tokens import STRONG_LENGTH, Tokens
from occlum_verify.api._workers import confine
from occlum_verify.api._workers.pool import Workers
from occlum_verify.api._workers.process import Limits

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def _prepare() -> None:
    confine.hide_memory()
    start_logging()
    signal.signal(signal.SIGHUP, lambda *_: None)  # until there is something to reload
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))


def _queue(options: argparse.Namespace, store: Store) -> Queue:
    return RedisQueue(options.redis) if options.redis else EmbeddedQueue(store)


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
    with _workers(options, store, _queue(options, store), wanted=True) as workers:
        workers.check_confinement(store.root)
        log.info("working on %s", store.root)
        signal.sigwait(_STOP_SIGNALS)
        workers.stop_taking()
        log.info("draining")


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


def _admit_first_token(tokens: Tokens, preset: str | None, exposed: bool) -> None:
    if preset is not None:
        if tokens.preset(preset).revoked:
            log.warning("the token in OCCLUM_SERVE_TOKEN was revoked, and stays so")
    elif first := tokens.create_first():
        print(f"First token, with both scopes. It is shown only now:\n\n  {first}\n", flush=True)
    tokens.admit_weak = not exposed
    for token in tokens.all():
        if token.weak and not token.revoked:
            log.warning("token %s is short enough to guess, and works only on loopback", token.id)


def _existing(*paths: str | None) -> list[Path]:
    return [Path(path) for path in paths if path and os.path.exists(path)]


def serve(options: argparse.Namespace) -> None:
    _prepare()

    import uvicorn

    from occlum_verify.api._http.app import create_app
    from occlum_verify.api._http.edge import impatient_protocol
    from occlum_verify.api._http.listener import Certificate, listen
    from occlum_verify.api._node import Node
    from occlum_verify.api._reload import Reloader, tell_of_key
    from occlum_verify.api._signing.keyring import Keyring, Trust
    from occlum_verify.signing import PASSPHRASE_FILE, load_signer

    signer = load_signer(options.key, public_key=options.public_key) if options.key else None
    keyring = Keyring(signer, Trust.read(options.trust))
    if options.tls_key is not None and options.tls_cert is None:
        raise SetupError("--tls-key needs --tls-cert")
    tls = None if options.tls_cert is None else Certificate(options.tls_cert, options.tls_key)
    listener = listen(options.host, options.port, options.client_timeout)
    host, port = listener.getsockname()[:2]
    exposed = not ipaddress.ip_address(host).is_loopback
    preset = _preset_token(exposed)
    url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    store = Store(options.data_dir)
    node = Node(options, store, _queue(options, store), keyring)
    _admit_first_token(node.tokens, preset, exposed)
    if exposed and tls is None:
        log.warning("tokens cross the network in clear: give --tls-cert, or use a TLS proxy")
    workers = _workers(options, store, node.queue, wanted=not options.redis)
    key_files = [options.key and options.key.removeprefix("file:"), os.environ.get(PASSPHRASE_FILE)]
    tls_key = options.tls_key or options.tls_cert

    def reload_trust() -> None:
        keyring.trust = Trust.read(options.trust)

    def reload_certificate() -> None:
        assert tls is not None
        workers.refuse_readable(_existing(tls_key))
        tls.reload()

    def reload_key() -> None:
        sys.stdin = None  # no one is there to type a passphrase
        workers.refuse_readable(_existing(*key_files))
        keyring.use(load_signer(options.key, public_key=options.public_key))

    # The trust store comes first: it may revoke the key, and counts even if the key is bad.
    loaders: dict[str, Callable[[], object]] = {
        "trust": reload_trust,
        "tls-cert": reload_certificate,
        "key": reload_key,
    }
    given = {flag: load for flag, load in loaders.items() if vars(options)[flag.replace("-", "_")]}
    reloader = Reloader(node, given)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            """Unlike uvicorn's, this does not raise the signal again, which would cut the drain."""
            self.force_exit = self.should_exit and sig == signal.SIGINT
            self.should_exit = node.draining = True

        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            log.info("listening on %s with %s, data in %s", url, tell_of_key(node), store.root)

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
            ssl_context_factory=None if tls is None else lambda *_: tls.context,
            timeout_graceful_shutdown=int(options.answer_timeout) + 1,
        )
    )
    for stop in _STOP_SIGNALS:
        signal.signal(stop, server.handle_exit)
    signal.signal(signal.SIGHUP, lambda *_: reloader.start())
    with workers:
        workers.check_confinement(store.root)
        workers.refuse_readable(_existing(tls_key, *key_files))
        server.run([listener])
    log.info("stopped")
