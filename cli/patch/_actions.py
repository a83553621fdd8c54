"""What occlum-patch does. Each action prints its answer, or raises `Refused` or `Failed`."""

import fcntl
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from occlum_verify.cli._files import read_input
from occlum_verify.cli.patch._status import Process, Verdict, processes, version_of
from occlum_verify.common.errors import Failed
from occlum_verify.common.escape import printable

_PAUSE = 0.03
_NEW, _OLD = ".new", ".old"  # programs pass over such names


class Refused(Exception):
    pass


def apply(folder: str, path: str, timeout: float) -> None:
    """If any process refuses the patch, or does not answer, the folder is put back as it was."""
    name = _checked(os.path.basename(path))
    try:
        data = read_input(path)
    except Failed as error:
        raise Failed(f"{path}: {error}") from None
    target, new, old = (os.path.join(folder, each) for each in (name, _NEW, _OLD))
    with _alone(folder):
        if not processes(folder):
            raise Failed(
                f"no process watches {folder}; a program needs a patchable function, which mpx has "
                "not, and occlum-load --patches"
            )
        with open(new, "xb") as file:
            file.write(data)
        with suppress(FileNotFoundError):
            os.link(target, old, follow_symlinks=False)
        try:
            os.rename(new, target)
            count = _accepted(folder, name, timeout)
        except BaseException:  # an interruption too
            with suppress(FileNotFoundError):
                os.rename(old, target) if os.path.lexists(old) else os.unlink(target)
            with suppress(Failed):
                _answers(folder, name, timeout)
            raise
    print(printable(f"applied {name} in {_count(count)}"))


def _accepted(folder: str, name: str, timeout: float) -> int:
    """Other programs may watch the folder too, so a patch need not be for all of them."""
    answers = [(each, each.files[name]) for each in _answers(folder, name, timeout)]
    applied = sum(verdict.state == "applied" for _, verdict in answers)
    against = [
        (process, verdict)
        for process, verdict in answers
        if verdict.state != "applied" and (verdict.state != "foreign" or not applied)
    ]
    if against:
        process, verdict = against[0]
        raise Refused(f"{process.name} refused {name}: {verdict.why}")
    if not applied:
        raise Failed(f"the processes ended before they applied {name}")
    return applied


def revert(folder: str, path: str, timeout: float) -> None:
    name = _checked(os.path.basename(path))
    with _alone(folder):
        if name not in _names(folder):
            raise Refused(f"{folder} has no patch {name}")
        had = [each.files[name] for each in processes(folder) if name in each.files]
        os.unlink(os.path.join(folder, name))
        _answers(folder, name, timeout)
    count = sum(each.state == "applied" for each in had)
    print(printable(f"reverted {name} in {_count(count)}"))


def show(folder: str) -> None:
    names, watching = _names(folder), processes(folder)
    print(f"watched by {_count(len(watching))}")
    for name in names:
        version = version_of(os.path.join(folder, name))
        groups: dict[tuple[str, str], int] = defaultdict(int)
        for process in watching:
            verdict = process.files.get(name)
            if not verdict or verdict.version != version:
                verdict = Verdict("pending", version, "")
            groups[verdict.state.replace("foreign", "refused"), verdict.why] += 1
        for (state, why), count in sorted(groups.items()):
            print(printable(f"{name}: {state} in {_count(count)}{': ' * bool(why)}{why}"))
        if not groups:
            print(printable(f"{name}: waits for a process"))


def _names(folder: str) -> list[str]:
    names = (each for each in os.listdir(folder) if not each.startswith("."))
    return sorted(each for each in names if os.path.isfile(os.path.join(folder, each)))


def _checked(name: str) -> str:
    if not name or name.startswith(".") or name == "-" or not name.isprintable():
        raise Failed(f"a patch needs a printable name that starts with no dot, and not {name!r}")
    return name


@contextmanager
def _alone(folder: str) -> Iterator[None]:
    def tidy() -> None:
        for name in (_NEW, _OLD):
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))

    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        tidy()
        yield
    finally:
        tidy()
        os.close(fd)


def _answers(folder: str, name: str, timeout: float) -> list[Process]:
    """Waits until every process has seen the file as it is now, or seen that it is gone."""
    path = os.path.join(folder, name)
    version = version_of(path) if os.path.isfile(path) else None

    def has_seen(process: Process) -> bool:
        verdict = process.files.get(name)
        return process.has_spoken and (verdict.version if verdict else None) == version

    return _wait(folder, has_seen, timeout)


def _wait(folder: str, is_done: Callable[[Process], bool], timeout: float) -> list[Process]:
    """For two looks in a row, since a process that was just forked has not spoken yet."""
    deadline, was_done = time.monotonic() + timeout, False
    while True:
        found = processes(folder)
        late = [each.name for each in found if not is_done(each)]
        if not late and was_done:
            return found
        if late and time.monotonic() > deadline:
            raise Failed(f"no answer within {timeout:g} s from {', '.join(late[:5])}")
        was_done = not late
        time.sleep(_PAUSE)


def _count(number: int) -> str:
    return f"{number} process{'es' * (number != 1)}"
