"""Builds the test program for each column of the table, and tries a form on it."""

import os
import signal
import subprocess
from pathlib import Path

from occlum_verify import signing
from tests.support import loader, toolchain

IGNORED, SUCCEEDED = 0, 42
FAULTS = {signal.SIGSEGV, signal.SIGILL, signal.SIGTRAP, signal.SIGBUS}

SOURCES = sorted(Path(__file__).parent.glob("*.c"))
FLAGS = ["-O0", "-fno-builtin", "-fno-stack-protector", "-fcf-protection=none"]
FLAGS += ["-Wall", "-Wextra", "-Werror"]
CHECKED = "`--check-calls`"
COLUMNS = {  # the profile and the policy
    "native": None,
    "mpx": ("mpx", 1),
    "gs, policy 1": ("gs", 1),
    "gs, policy 2": ("gs", 2),
    CHECKED: ("gs", 2),
}


def _distance(path):
    rows = map(str.split, subprocess.check_output(["nm", path], text=True).splitlines())
    places = {row[2]: int(row[0], 16) for row in rows if len(row) == 3}
    return places["untaken_function"] - places["whole_function"]


class Victim:
    def __init__(self, column, folder, options=()):
        self.column, self.split = column, COLUMNS[column] == ("gs", 2)
        self.path = path = Path(folder, f"victim-{list(COLUMNS).index(column)}")
        flags = [*FLAGS, f"-DSPLIT_STACK={self.split:d}", *options]
        if COLUMNS[column] is None:
            subprocess.run(["musl-gcc", "-static", *flags, *SOURCES, "-o", path], check=True)
            self.command, self.distance = [str(path)], _distance(path)
            return
        profile, policy = COLUMNS[column]
        flags += [f"--policy={policy}", f"-D{profile.upper()}"]
        flags += ["--check-calls"] if column == CHECKED else []
        self.distance = _distance(toolchain.compile_files(SOURCES, path, profile, flags))
        signed = signing.verify_and_sign(path.read_bytes(), loader.signer())
        assert signed and signed.report.policy_version == policy, signed.report.findings[:3]
        path.write_bytes(signed.data)
        self.command = loader.command(path, options=["--memory=64M", "--env=UNTAKEN"])

    def run(self, form, aim):
        """One of "succeeded", "stopped" (by a fault) and "ignored" (it ended as if unharmed)."""
        command = ["prlimit", "--core=0", *self.command, *form, aim]
        environment = {**os.environ, "UNTAKEN": str(self.distance)}
        done = subprocess.run(command, capture_output=True, timeout=600, env=environment)
        status = done.returncode
        stopped = -status in FAULTS or status - 128 in FAULTS
        assert done.stdout == b"delivered" and (stopped or status in (IGNORED, SUCCEEDED)), (
            f"{self.column}: {' '.join(form)} {aim}: status {status}, {done.stderr}"
        )
        return "stopped" if stopped else "succeeded" if status == SUCCEEDED else "ignored"

    def aims(self, form):
        """Under policy 2 a form also tries what it can against the control stack."""
        by_longjmp = (form.target, form.payload) == ("longjmp", "return-site")
        more = self.split and (form.target == "return" or by_longjmp)
        return ("plain", "control") if more else ("plain",)

    def succeeds(self, form):
        return "succeeded" in [self.run(form, aim) for aim in self.aims(form)]


def expected(column, form):
    """Whether a possible form succeeds. docs/attacks.md gives the reasons."""
    if COLUMNS[column] is None:
        return True
    if form.payload in ("injected", "middle"):
        return False
    if COLUMNS[column] != ("gs", 2):
        return True
    if form.target in ("return", "frame-return"):
        return False
    if form.payload == "untaken":
        return column != CHECKED
    return form.payload == "function" or form.target == "longjmp"
