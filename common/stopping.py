"""Turns the signals that stop a command into an exception, so that it cleans up first."""

import signal
from _thread import get_ident
from collections.abc import Iterator
from contextlib import contextmanager, suppress

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 10
_postponing: dict[int, list[int]] = {}  # by thread: the signal that waits for its block to end


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextmanager
def stoppable(*numbers: int) -> Iterator[None]:
    """Raises `Stopped` at the first of these signals. One that is ignored, as by nohup, stays so.

    A further signal does not cut the cleaning short, since `timeout` always sends two. An alarm
    ends the process if the cleaning hangs.
    """
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        if not received:
            received.append(number)
            signal.alarm(_GRACE_SECONDS)
            if get_ident() not in _postponing:
                raise Stopped(number)
            _postponing[get_ident()].append(number)

    heeded = [each for each in numbers if signal.getsignal(each) not in (signal.SIG_IGN, None)]
    before = {}
    with suppress(ValueError):  # only the main thread gets signals
        before = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        if received:  # also if the exception was lost, as in a destructor, or replaced by another
            raise Stopped(received[0])
        for number, handler in before.items():
            if signal.getsignal(number) is stop:
                signal.signal(number, handler)


@contextmanager
def postponed() -> Iterator[None]:
    """Keeps `Stopped` back until the block ends, so that a child it starts is known to the caller.

    Blocking the signals would not do, since the child would inherit the mask. Blocks do not nest.
    """
    waiting = _postponing[get_ident()] = []
    try:
        yield
    finally:
        del _postponing[get_ident()]
        if waiting:
            raise Stopped(waiting[0])
