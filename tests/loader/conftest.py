import functools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from occlum_verify.verifier import _signing
from tests.support import loader, toolchain

CASES = Path(__file__).with_name("cases")


@dataclass
class Sandbox:
    """The layout that cases/cases.h describes."""

    profile: str
    bin: Path
    store: Path
    folder: Path

    def command(self, *args, options=(), program="cases", sanitized=False):
        grants = [f"{self.bin}:/bin:ro", f"{self.folder}/ro:/ro:ro", f"{self.folder}/work:/work"]
        # The emulator's cost grows with the size of a region.
        memory = ["--memory", "64M"] if self.profile == "mpx" else []
        options = [*(f"--dir={grant}" for grant in grants), *memory, *options]
        return loader.command(
            self.bin / program, *args, options=options, store=self.store, sanitized=sanitized
        )

    def run(self, *args, input=b"", **how):
        return subprocess.run(
            self.command(*args, **how),
            input=input,
            capture_output=True,
            timeout=600,
        )

    def start(self, *args, **how):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            self.command(*args, **how), stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
        )


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """Gives a profile's folder of approved and signed programs, and the trust store for them."""
    stranger = _signing.generate_signer()
    store = tmp_path_factory.mktemp("trust") / "store"
    keys = "".join(f"key {key.public_key.hex()}\n" for key in (loader.signer(), stranger))
    store.write_text(f"occlum-trust 1\n{keys}")

    @functools.cache
    def build(profile):
        folder = tmp_path_factory.mktemp(profile)
        elf = toolchain.compile_files(
            sorted(CASES.glob("*.c")), folder / "unsigned", profile, ["-O1"]
        )
        loader.approve(elf, folder / "cases")
        loader.sign(elf, folder / "stranger", key=stranger)
        loader.sign(elf, folder / "untrusted", key=_signing.generate_signer())
        (folder / "stranger.id").write_bytes(_signing.key_id(stranger.public_key))
        shell = toolchain.compile_files([loader.ROOT / "samples/shell.c"], folder / "sh", profile)
        loader.approve(shell, shell)
        return folder, store

    return build


@pytest.fixture(params=loader.PROFILES)
def profile(request):
    return request.param


@pytest.fixture
def sandbox(profile, programs, tmp_path):
    for name in ("ro", "work"):
        (tmp_path / name).mkdir()
    (tmp_path / "ro/text").write_text("fixed")
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "work/relative").symlink_to("../secret")
    (tmp_path / "work/absolute").symlink_to(tmp_path / "secret")
    os.mkfifo(tmp_path / "work/fifo")
    return Sandbox(profile, *programs(profile), tmp_path)
