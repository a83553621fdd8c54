"""Takes the options of cargo occlum out of a command line, and leaves the rest to cargo."""

import os

from occlum_verify.toolchain._cargo import TRIPLE
from occlum_verify.toolchain._target import BY_PROFILE
from occlum_verify.toolchain._tools import BuildError

_RUNNING = ("run", "test", "bench")
_COMMANDS = ("build", *_RUNNING, "check", "rustc", "clean")
_SHORT = {"b": "build", "r": "run", "t": "test", "c": "check"}
_GRANTS: tuple[str, ...] = ("--listen", "--connect", "--memory", "--stack")
_GRANTS += ("--max-threads", "--max-descriptors")
_QUESTIONS = {"-h": "--help", "--help": "--help", "help": "--help"}
_QUESTIONS |= {"-V": "--version", "--version": "--version"}


class Options:
    def __init__(self, arguments: list[str]) -> None:
        if not arguments:
            raise BuildError("name a command, such as build, run or test; see cargo occlum --help")
        self.command = _SHORT.get(arguments[0], arguments[0])
        self.question = _QUESTIONS.get(self.command, "")
        if not self.question and self.command not in _COMMANDS:
            raise BuildError(
                f"unknown command {self.command!r}; choose from {', '.join(_COMMANDS)}"
            )
        self.profile = "gs"
        self.grants: list[str] = []
        self.cargo: list[str] = []
        self._rest = arguments[:0:-1]
        while self._rest and self._rest[-1] != "--":
            self._take(self._rest.pop())
        self._before = list(self.cargo)
        self.cargo += self._rest[::-1]
        if self.grants and self.command not in _RUNNING:
            raise BuildError(f"{self.grants[0]} is for run, test and bench, which run a program")

    def _value(self, argument: str) -> str:
        flag, equals, value = argument.partition("=")
        if not equals and self._rest[-1:] in ([], ["--"]):
            raise BuildError(f"{flag} needs a value")
        return value if equals else self._rest.pop()

    def _take(self, argument: str) -> None:
        flag = argument.partition("=")[0]
        if argument in ("-h", "--help"):
            self.question = "--help"
        elif argument in ("--trace", "--explain"):
            self.grants.append(argument)
        elif flag == "--dir":  # a test starts in its package's folder
            folder = self._value(argument)
            self.grants += [flag, folder and os.path.join(os.getcwd(), folder)]
        elif flag in _GRANTS:
            self.grants += [flag, self._value(argument)]
        elif flag == "--sandbox":
            self.profile = self._value(argument)
            if self.profile not in BY_PROFILE:
                raise BuildError(f"unknown sandbox profile {self.profile!r}; choose gs or mpx")
        elif flag == "--target":
            if self._value(argument) != TRIPLE:
                raise BuildError(f"the sandbox's target is {TRIPLE}; leave --target out")
        else:
            self.cargo.append(argument)

    def given(self, *flags: str) -> list[str]:
        """Those of cargo's options that have one of these long names, each as `flag=value`."""
        found = []
        for word, following in zip(self._before, [*self._before[1:], ""], strict=False):
            word = "--jobs" + word[2:] if word == "-j" else word
            word = "--jobs=" + word[2:].lstrip("=") if word.startswith("-j") else word
            if word.partition("=")[0] in flags:
                found.append(word if "=" in word else f"{word}={following}")
        return found

    def for_any_build(self) -> list[str]:
        """What also holds for the build of the standard library."""
        words = set(self._before)
        quiet = ["--quiet"] if words & {"-q", "--quiet"} else []
        offline = ["--offline"] if words & {"--offline", "--frozen"} else []
        return [*quiet, *offline, *self.given("--jobs", "--color")]

    def jobs(self) -> str:
        asked = [os.environ.get("CARGO_BUILD_JOBS", ""), *self.given("--jobs")][-1].rpartition("=")[
            2
        ]
        return asked if asked.isascii() and asked.isdigit() else ""
