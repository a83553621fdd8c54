"""Finds and reads the files to check, and writes reports."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from occlum_verify.common.errors import Failed
from occlum_verify.disasm.policy import MAX_FILE

_PROGRAM_SUFFIXES = (".elf", ".signed")
_ET_REL = b"\x01\x00"


class TooLarge(Failed):
    pass


@dataclass
class Inputs:
    names: list[str] = field(default_factory=list)
    errors: list[tuple[str, str]] = field(default_factory=list)  # a path, and what is wrong
    skipped: int = 0


def find_inputs(arguments: Iterable[str]) -> Inputs:
    """Each file that is named, and each program beneath a directory that is named."""
    inputs = Inputs()
    for argument in arguments:
        if argument == "-" or not os.path.isdir(argument):
            inputs.names.append(argument)
            continue
        found = len(inputs.names)
        for path in _walk(argument, inputs):
            if _may_be_program(path):
                inputs.names.append(path)
            else:
                inputs.skipped += 1
        if len(inputs.names) == found:
            inputs.errors.append((argument, "found no ELF program in this directory"))
    inputs.names = list(dict.fromkeys(inputs.names))
    return inputs


def _walk(top: str, inputs: Inputs) -> Iterator[str]:
    """Follows links to files but not to directories, which could form a loop."""
    pending = [top]
    while pending:
        directory = pending.pop()
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            inputs.errors.append((directory, f"cannot list the directory: {error.strerror}"))
            continue
        pending += [each.path for each in entries[::-1] if each.is_dir(follow_symlinks=False)]
        yield from (each.path for each in entries if not each.is_dir(follow_symlinks=False))


def _may_be_program(path: str) -> bool:
    """True when in doubt, so that a damaged or unreadable program fails the run."""
    named_like_one = path.endswith(_PROGRAM_SUFFIXES)
    if not os.path.isfile(path):
        return named_like_one and not os.path.exists(path)
    try:
        with open(path, "rb", buffering=0) as stream:
            head = stream.read(18)
    except OSError:
        return True
    return named_like_one or (head.startswith(b"\x7fELF") and head[16:] != _ET_REL)


def read_input(name: str, spare: int = 0) -> bytes:
    """The bytes of a file, or of standard input for "-". Raises `Failed`.

    The file may be `spare` bytes larger than the verifier's limit.
    """
    try:
        with open(0 if name == "-" else name, "rb", buffering=0, closefd=name != "-") as stream:
            size = os.fstat(stream.fileno()).st_size
            chunks: list[bytes] = []
            total = 0
            while max(size, total) <= MAX_FILE + spare:
                chunk = os.read(stream.fileno(), max(size - total, 1 << 16))
                if not chunk:
                    return b"".join(chunks)
                chunks.append(chunk)
                total += len(chunk)
    except OSError as error:
        raise Failed(f"cannot read the file: {error.strerror}") from None
    raise TooLarge("the file is larger than the limit of 1 GiB")


def same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.abspath(one) == os.path.abspath(other)


def write_text(path: str, text: str, mode: int | None = None) -> None:
    """Replaces a file atomically, creating its directory. Writes a pipe or device directly."""
    from occlum_verify.signing import SigningError, write_atomically

    if path == "-":
        return write_stdout(text)
    data = text.encode(errors="backslashreplace")
    try:
        if _is_special(path):
            with open(path, "wb") as stream:
                stream.write(data)
        else:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            write_atomically(path, data, mode)
    except OSError as error:
        raise Failed(f"cannot write {path}: {error.strerror}") from None
    except SigningError as error:
        raise Failed(str(error)) from None


def write_stdout(text: str) -> None:
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failed(f"cannot write to standard output: {error.strerror}") from None


def clear_for_writing(path: str) -> Callable[[str], None]:
    """Removes the file now, so that no one takes it for this run's, and returns its writer.

    The new file has the old one's permissions, and a link at `path` stays.
    """
    mode = None
    if os.path.isfile(path):
        path = os.path.realpath(path) if os.path.islink(path) else path
        with suppress(OSError):  # then it cannot be replaced either, which is an error
            mode = os.stat(path).st_mode & 0o777
            os.unlink(path)
    return lambda text: write_text(path, text, mode)


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)
