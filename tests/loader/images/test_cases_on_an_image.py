"""The runtime's own tests of files, with /work, /ro, /bin and /tmp in images."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.loader.conftest import CASES, lay_out
from tests.loader.images.tool import fs
from tests.loader.test_files import compare_outputs, output
from tests.support import loader

# These pin what is particular to a granted directory or to the /tmp in memory.
NOT_OF_IMAGES = {
    "proc_describes_a_machine",
    "a_dropped_user_owns_what_it_makes_in_a_grant",
    "no_process_takes_all_of_the_hosts_watches",
}
STARTED_FROM_THE_HOST = {"a_link_to_a_descriptor_gains_no_right"}

NAMES = [
    name
    for path in sorted(CASES.glob("*.c"))
    if re.search(r'"/(work|tmp|ro)\b', text := path.read_text())
    for name in re.findall(r"(?m)^(?:SANDBOX_)?(?:FORK_)?CASE\(\s*(\w+)", text)
    if name not in NOT_OF_IMAGES
]


@pytest.fixture(scope="session")
def packed(programs, key, tmp_path_factory):
    folder = lay_out(tmp_path_factory.mktemp("packed"))
    (folder / "tmp").mkdir()
    (folder / "tmp").chmod(0o1777)
    for source in (programs("gs2")[0], *(folder / name for name in ("work", "ro", "tmp"))):
        name = source.name if source.parent == folder else "bin"
        fs("pack", source, folder / f"{name}.img", "--key", key)
    return folder


@pytest.mark.parametrize("sanitized", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_case(programs, packed, key, tmp_path, name, sanitized):
    words = [loader.loader(sanitized), "--trust", programs("gs2")[1], "--image-key", key]
    words += [f"--image={packed}/{each}.img:/{each}:ro" for each in ("bin", "ro")]
    first = programs("gs2")[0] / "cases" if name in STARTED_FROM_THE_HOST else "/bin/cases"
    changed = [Path(shutil.copy(packed / f"{each}.img", tmp_path)) for each in ("work", "tmp")]
    words += [f"--image={image}:/{image.stem}" for image in changed]
    done = subprocess.run([*words, first, name], input=b"", capture_output=True, timeout=600)
    assert done.returncode == 0 and b"Sanitizer" not in done.stderr, done.stderr.decode()
    for image in changed:
        fs("check", image, "--key", key)


def compare_with_linux(sandbox, linux, key, first, count, sanitized=False):
    arguments = ["random_calls", f"{first},{count}"]
    image, theirs = sandbox.folder / f"{first}.img", linux.folder / "root"
    theirs.mkdir(exist_ok=True)
    shutil.copy(linux.bin / "cases", theirs / "program")
    expected = output(["bwrap", "--bind", theirs, "/", "/program", *arguments])
    fs("create", image, "--key", key)
    options = ["--image", f"{image}:/", "--image-key", key, "--image-cache", "1M"]
    words = loader.command(
        sandbox.bin / "cases", *arguments, options=options, store=sandbox.store, sanitized=sanitized
    )
    compare_outputs(output(words), expected, count)
    fs("check", image, "--key", key)


def test_random_calls_give_what_the_hosts_file_system_gives(sandbox, linux, key):
    compare_with_linux(sandbox, linux, key, 0, 100)


@pytest.mark.slow
def test_random_calls_under_sanitizers(sandbox, linux, key):
    compare_with_linux(sandbox, linux, key, 100, 20, sanitized=True)


@pytest.mark.slow
def test_many_random_calls(sandbox, linux, key):
    for first in range(1000, 6000, 500):
        compare_with_linux(sandbox, linux, key, first, 500)
