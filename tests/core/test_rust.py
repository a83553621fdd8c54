"""The no_std wrapper's own tests, and the sizes that it takes for granted."""

import os
import subprocess

from tests.core import binding


def test_the_wrapper():
    done = subprocess.run(
        ["cargo", "test", "--offline", "--locked", "--features", "sodium"],
        cwd=binding.LOADER / "rust",
        env={**os.environ, "CARGO_TARGET_DIR": str(binding.ROOT / ".cache/core/rust")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "test checks_and_places_both_profiles ... ok" in done.stdout


def test_the_structs_keep_their_sizes():
    sizes = {"image": 4240, "approval": 76, "trust": 24, "trust_entry": 68, "crypto": 24}
    source = '#include "occlum_loader.h"\n' + "".join(
        f'_Static_assert(sizeof(occlum_{name}) == {size}, "");' for name, size in sizes.items()
    )
    command = ["gcc", *binding.FLAGS, "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
