"""Standard streams on which no failed write goes unnoticed."""

import os
import sys
from contextlib import suppress

_BUFFER = 1 << 16


def prepare() -> None:
    """Gives the process buffered output, whatever PYTHONUNBUFFERED says.

    Unbuffered, Python drops the rest of a short write in silence. A buffer also keeps what could
    not be written, so that `flush` still fails after argparse or logging has swallowed the error.
    """
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            # The caller closed it. No file may take its number, and using it must still fail.
            os.dup2(os.open(os.devnull, os.O_RDONLY if descriptor else os.O_WRONLY), descriptor)
        elif descriptor == 0 or stream is not getattr(sys, f"__{name}__"):
            continue
        mode, encoding = "w" if descriptor else "r", getattr(stream, "encoding", None)
        ours = open(descriptor, mode, _BUFFER, encoding, "backslashreplace", closefd=False)  # noqa: SIM115
        ours.reconfigure(line_buffering=True)  # type: ignore[attr-defined]
        setattr(sys, name, ours)


def flush() -> None:
    """Raises OSError unless all that was written has gone out."""
    sys.stdout.flush()
    sys.stderr.flush()


def abandon_broken() -> None:
    """Or Python would try them again on its way out, and exit with 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                stream.close()
