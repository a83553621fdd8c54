"""What every test may assume of the process that runs it."""

import signal


def pytest_configure():
    """Commands start with the default action of each signal, under `nohup` or `&` too.

    An ignored signal stays ignored across exec, and a caught one does not.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
