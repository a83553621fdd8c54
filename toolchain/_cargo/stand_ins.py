"""The scripts that cargo runs in the place of its tools."""

import os
import shlex
import sys
from pathlib import Path


def own(tool: str, *settings: str) -> list[str]:
    """The command for a tool of __main__.py. It imports nothing from the crate's folder."""
    return [sys.executable, "-P", "-m", __package__, tool, *settings]


def write(path: Path, command: list[str]) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
    path.chmod(0o755)
    return str(path)
