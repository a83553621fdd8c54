"""SIGHUP: each of the node's files is read again, and a bad one leaves the old one in use."""

import threading
from collections.abc import Callable

from occlum_verify.api._errors import SetupError
from occlum_verify.api._log import log
from occlum_verify.api._node import Node
from occlum_verify.signing import SigningError


class Reloader:
    def __init__(self, node: Node, loaders: dict[str, Callable[[], object]]) -> None:
        self._node, self._loaders = node, loaders
        self._one_at_a_time = threading.Lock()
        for flag in loaders:
            node.metrics.stale.labels(flag).set(0)

    def start(self) -> None:
        """On a thread of its own, so that a file that is slow to read holds up no request."""
        threading.Thread(target=self._reload, daemon=True).start()

    def _reload(self) -> None:
        with self._one_at_a_time:
            done = []
            for flag, load in self._loaders.items():
                try:
                    load()
                    done.append(f"--{flag}")
                except (SetupError, SigningError, OSError) as error:
                    log.error("--%s was not reloaded, and the old one stays: %s", flag, error)
                self._node.metrics.stale.labels(flag).set(f"--{flag}" not in done)
            log.info("reloaded %s; %s", ", ".join(done) or "nothing", tell_of_key(self._node))


def tell_of_key(node: Node) -> str:
    """Words for the key in use. It warns if the trust store forbids all that the key would sign."""
    if reason := node.keyring.refusal_of_all():
        log.warning("nothing will be signed: %s", reason)
    return f"key ID {node.keyring.key_id}" if node.keyring.signer else "no key (--key)"
