"""Drives `network_shell` of tests/loader/cases/internet.c, and makes the servers that it meets."""

import socket
import subprocess


class Shell:
    """`shell.connect(fd, address)` gives the call's result, or minus its errno."""

    def __init__(self, words):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True)

    def ask(self, verb, number, text="0.0.0.0", port=0):
        print(verb, number, text, port, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def __getattr__(self, verb):
        return lambda fd, address=(): int(self.ask(verb, fd, *address[:2]))

    def socket(self, kind, family=socket.AF_INET):
        return int(self.ask("socket", int(family), port=int(kind)))

    def look_up(self, name, family=0):
        return self.ask("look_up", int(family), name).split()

    def hear(self, fd, how="read"):
        return self.ask("hear", fd, how)

    def reach(self, address):
        """Connects a new TCP socket, and closes it."""
        fd = self.socket(socket.SOCK_STREAM, family_of(address))
        result = self.connect(fd, address)
        self.close(fd)
        return result

    def end(self):
        """Returns its standard error."""
        errors = self.process.communicate(timeout=600)[1]
        assert self.process.returncode == 0, errors
        return errors


def family_of(address):
    return socket.AF_INET6 if ":" in address[0] else socket.AF_INET


def server(kind, ip="127.0.0.1", port=0):
    made = socket.socket(family_of((ip,)), kind)
    made.settimeout(600)
    made.bind((ip, port))
    if kind == socket.SOCK_STREAM:
        made.listen(64)
    return made


def is_untouched(listening):
    """Loopback delivers within the sender's call, so nothing can still be on its way."""
    listening.setblocking(False)
    try:
        listening.accept() if listening.type == socket.SOCK_STREAM else listening.recv(9)
    except BlockingIOError:
        return True
    finally:
        listening.settimeout(600)
    return False
