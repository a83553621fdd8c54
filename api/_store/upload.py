"""A file on its way into the store."""

import hashlib
from contextlib import suppress
from pathlib import Path

from occlum_verify.api._store import files
from occlum_verify.api._store.space import BLOCK, Space

_RECORDS = 3 * BLOCK  # what a file adds beside itself: a result, a job and an owner


class Upload:
    """One file, under a partial name until `keep`."""

    def __init__(self, name: str, space: Space) -> None:
        self.name, self.size = name, 0
        self._space = space
        self._hash = hashlib.sha256()
        self._path: Path | None = space.new_upload()
        space.claim(BLOCK + _RECORDS)
        self._file = self._path.open("xb")

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: bytes) -> None:
        self._space.claim(len(data))
        self.size += len(data)
        self._hash.update(data)
        self._file.write(data)

    def close(self) -> None:
        self._file.close()

    def keep(self, path: Path) -> None:
        if self._path is not None and not (
            files.refresh(path) and path.stat().st_size == self.size
        ):
            self._path.replace(path)
            self._path = None

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        if self._path is not None:
            self._path.unlink(missing_ok=True)
            self._space.release(self.size + BLOCK)
