"""Follows docs/tutorial.md, but for the download and the number of the port."""

import shutil

import pytest

from tests.cli.test_docs import TUTORIAL, run_page
from tests.loader.real import servers
from tests.support import sources


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    sources.source("redis")
    shutil.copy(sources.CACHE / sources.PINS["redis"][2], tmp_path)
    with servers.reserved_port() as port:
        run_page(TUTORIAL.read_text().replace("6390", str(port)), tmp_path)
