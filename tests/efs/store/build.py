"""Compiles the library of the encrypted file system with a test's own C files."""

import fcntl
import hashlib
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
LIBRARY = ROOT / "enclave-loader/efs"
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
SEALERS = ("aes256gcm_encrypt_detached", "xchacha20poly1305_ietf_encrypt")


def library():
    return sorted([*LIBRARY.glob("store/*.c"), *LIBRARY.glob("files/*.c")])


def compiled(name, sources, *flags, compiler="cc"):
    """The program, which is kept for as long as nothing that went into it changes."""
    inputs = [*sources, *sorted(LIBRARY.rglob("*.h")), HERE / "rig.h"]
    stamp = hashlib.sha256(repr(flags).encode() + b"".join(path.read_bytes() for path in inputs))
    folder = ROOT / ".cache/efs"
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / f"{name}-{stamp.hexdigest()[:16]}"
    with open(folder / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            options = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-g1"]
            libraries = ["-lsqlite3", "-lsodium", "-pthread"]
            words = [*options, *flags, f"-I{LIBRARY.parent}", *sources, *libraries]
            subprocess.run([compiler, *words, "-o", folder / f"{name}.new"], check=True)
            (folder / f"{name}.new").rename(program)
    return program


def scenario_files():
    return [path for path in sorted(HERE.glob("*.c")) if '#include "rig.h"' in path.read_text()]


def scenarios(flags=SANITIZED):
    wraps = [f"-Wl,--wrap=crypto_aead_{name}" for name in SEALERS]
    return compiled("scenarios", library() + scenario_files(), *flags, *wraps)


def run(program, name, folder, seed=1):
    done = subprocess.run([program, name, str(seed)], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
