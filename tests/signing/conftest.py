import os
from pathlib import Path
from typing import NamedTuple

import pytest

from occlum_verify.cli.key import _main as _key
from occlum_verify.cli.verify import _main as _verify
from tests.signing import support


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def key(capsys):
    """Runs occlum-key in this process."""
    return lambda *argv: Done(_key.main(list(argv)), *capsys.readouterr())


@pytest.fixture
def verify(capsys):
    """Runs occlum-verify in this process."""
    return lambda *argv: Done(_verify.main(list(argv)), *capsys.readouterr())


@pytest.fixture
def project(tmp_path, monkeypatch, key):
    """A working directory with `app`, `bad`, and the key pair `release`."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("OCCLUM_KEY_")]:
        monkeypatch.delenv(name)
    Path("app").write_bytes(bytes(support.image()))
    Path("bad").write_bytes(support.REJECTED)
    assert key("new", "release").status == 0
    return tmp_path
