"""The campaign's own judgement, and its table in the docs."""

import re
import shutil

from tests.packages import campaign
from tests.packages.archives import ARCHIVES
from tests.packages.recipes import RECIPES
from tests.support import elf, loader


def test_the_docs_list_each_package_and_each_cause():
    page = (loader.ROOT / "docs/build-systems.md").read_text()
    rows = [line.split(" | ") for line in re.findall(r"(?m)^\| (.* \| (?:yes|no) \|.*)", page)]
    assert [row[0] for row in rows] == [f"{name} {campaign.version(name)}" for name in RECIPES]
    assert len(RECIPES) == 25 and set(RECIPES) == set(ARCHIVES)
    for row, recipe in zip(rows, RECIPES.values(), strict=True):
        assert ("no" in row[3:6]) == bool(recipe.cause) and recipe.cause in page
    whole = sum(not recipe.cause for recipe in RECIPES.values())
    assert f"{whole} of the 25" in page and whole >= campaign.NEEDED


def test_a_suite_must_show_that_it_ran():
    assert campaign.is_proof("...ok a\n", RECIPES["byacc"])
    assert not campaign.is_proof("...ok a\n...diff b\n", RECIPES["byacc"])
    assert not campaign.is_proof("No tests were found!!!\n", RECIPES["cjson"])


def test_one_program_that_is_not_approved_spoils_a_package(tmp_path):
    (tmp_path / "good").write_bytes(elf.build_many(["nop"], "gs")[0])
    (tmp_path / "good").chmod(0o755)
    (tmp_path / "tools").mkdir()
    shutil.copy("/bin/true", tmp_path / "tools")
    assert campaign.approved_programs(tmp_path, "tools") == 1
    assert campaign.approved_programs(tmp_path) == 0
