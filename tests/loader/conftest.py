import functools
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from occlum_verify import signing
from occlum_verify.toolchain import _cache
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


@dataclass
class Linux:
    """The same layout and the same cases with no sandbox, as the oracle."""

    bin: Path
    folder: Path

    def run(self, *args, input=b"", program="cases"):
        mounts = ["--ro-bind", self.bin, "/bin", "--dev", "/dev", "--chdir", "/"]
        mounts += ["--ro-bind", self.folder / "ro", "/ro", "--bind", self.folder / "work", "/work"]
        mounts += ["--proc", "/proc", "--perms", "1777", "--tmpfs", "/tmp"]
        words = ["bwrap", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--clearenv"]
        words += [*mounts, f"/bin/{program}", *map(str, args)]
        done = subprocess.run(words, input=input, capture_output=True, timeout=600, umask=0o022)
        assert not done.stderr.startswith(b"bwrap:"), done.stderr
        return done


def once(tmp_path_factory, name, fill):
    """A folder that `fill` makes for all the workers of this run."""
    top = tmp_path_factory.getbasetemp()
    top = top.parent if "PYTEST_XDIST_WORKER" in os.environ else top
    return Path(_cache.entry(f"shared-{name}", lambda folder: fill(Path(folder)), str(top)))


@pytest.fixture(scope="session")
def native_programs(tmp_path_factory):
    def fill(folder):
        build = ["musl-gcc", "-O1", "-static", "-DON_LINUX=1"]
        build += ["-Wl,--defsym=__occlum_code_start=__executable_start"]
        subprocess.run([*build, *sorted(CASES.glob("*.c")), "-o", folder / "cases"], check=True)
        subprocess.run([*build, loader.ROOT / "samples/shell.c", "-o", folder / "sh"], check=True)

    return once(tmp_path_factory, "native", fill)


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """Gives a profile's folder of approved and signed programs, and the trust store for them."""
    stranger = signing.generate_signer()
    store = tmp_path_factory.mktemp("trust") / "store"
    keys = "".join(f"key {key.public_key.hex()}\n" for key in (loader.signer(), stranger))
    store.write_text(f"occlum-trust 1\n{keys}")

    @functools.cache
    def build(profile):
        if profile == "gs":  # policy 1 is "gs1"
            return build("gs2")
        folder = tmp_path_factory.mktemp(profile)
        target, *options = profile.split()
        flags = ["-O1", f"-DSPLIT_STACK={target == 'gs2':d}", *options]

        def fill(shared):
            toolchain.compile_files(sorted(CASES.glob("*.c")), shared / "cases", target, flags)

        elf = shutil.copy(once(tmp_path_factory, profile, fill) / "cases", folder / "unsigned")
        loader.approve(elf, folder / "cases")
        loader.sign(elf, folder / "stranger", key=stranger)
        loader.sign(elf, folder / "untrusted", key=signing.generate_signer())
        (folder / "stranger.id").write_bytes(signing.key_id(stranger.public_key))
        shell = toolchain.compile_files([loader.ROOT / "samples/shell.c"], folder / "sh", target)
        loader.approve(shell, shell)
        return folder, store

    return build


@pytest.fixture(params=loader.PROFILES)
def profile(request):
    return request.param


def lay_out(folder):
    for name in ("ro", "work"):
        (folder / name).mkdir()
    (folder / "ro/text").write_text("fixed")
    (folder / "secret").write_text("secret")
    (folder / "work/relative").symlink_to("../secret")
    (folder / "work/absolute").symlink_to(folder / "secret")
    os.mkfifo(folder / "work/fifo")
    return folder


@pytest.fixture
def sandbox(profile, programs, tmp_path):
    return Sandbox(profile, *programs(profile), lay_out(tmp_path))


@pytest.fixture
def linux(native_programs, tmp_path_factory):
    return Linux(native_programs, lay_out(tmp_path_factory.mktemp("linux")))
