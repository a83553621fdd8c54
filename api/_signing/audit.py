"""The audit log: one line for each signature, on the disk before anyone sees the signature."""

import json
import os
from contextlib import suppress
from typing import Any

from occlum_verify.api._store import files
from occlum_verify.api._store.store import Store


class AuditLog:
    def __init__(self, store: Store) -> None:
        self._path = store.private / "audit.log"
        with files.locked(self._path, flags=os.O_CREAT | os.O_APPEND):
            files.sync(store.private)

    def append(self, entry: dict[str, Any]) -> None:
        """Add a whole line and flush it to the disk, or raise OSError."""
        line = json.dumps(entry).encode() + b"\n"
        with files.locked(self._path, flags=os.O_CREAT | os.O_APPEND) as log:
            end = os.fstat(log).st_size
            if end == 0:  # the log was rotated
                files.sync(self._path.parent)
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
