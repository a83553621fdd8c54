"""`old` is a release and `new` is main. Main is used only as its users can use it."""

import shutil
from pathlib import Path

import pytest

from tests.release import releases

HERE = Path(__file__).parent


@pytest.fixture(scope="session", params=releases.RELEASES)
def old(request):
    return releases.built(request.param)


@pytest.fixture(scope="session")
def new(tmp_path_factory):
    return releases.main(tmp_path_factory.mktemp("prefix"))


@pytest.fixture(scope="session", params=["gs", "mpx"])
def profile(request):
    return request.param


@pytest.fixture(scope="session")
def stored(old, tmp_path_factory):
    """A folder of what a user of the release has kept. Tests only read it."""
    folder = tmp_path_factory.mktemp("stored")
    shutil.copytree(HERE / "inputs", folder, dirs_exist_ok=True)
    shutil.copy(old.source / "samples/hello.c", folder)
    old.run("bash", "-eu", HERE / "store.sh", cwd=folder)
    return folder


@pytest.fixture
def work(stored, tmp_path):
    """A copy of that folder, to write in."""
    return shutil.copytree(stored, tmp_path / "work")
