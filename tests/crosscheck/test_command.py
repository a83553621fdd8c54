"""`occlum-verify --cross-check`, each time in a fresh process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify.signing._keys import new_key_pair
from tests.support import elf

FAULTY_VERIFIER = "from tests.assurance.closed_loop.planted import plant; plant('scale-ignored')"
NO_ANGR = "sys.modules['angr'] = None"
INDEXED = "confine rcx,ecx; and $0xfff,%eax; movb $0,(%rcx,%rax,{})"


def occlum_verify(*arguments, before="", **environment):
    script = (
        f"import sys\n{before}\nfrom occlum_verify.cli.verify import _main\nsys.exit(_main.main())"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    root, environment = Path(__file__).parents[2], os.environ | environment
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "good.elf").write_bytes(elf.build(INDEXED.format(1)))
    (tmp_path / "bad.elf").write_bytes(elf.build(INDEXED.format(8)))
    return tmp_path


def test_it_vetoes_a_wrong_approval_and_that_file_is_not_signed(folder):
    good, bad, key = folder / "good.elf", folder / "bad.elf", folder / "key"
    key.write_bytes(new_key_pair(None)[0])
    key.chmod(0o600)
    assert occlum_verify(bad, before=FAULTY_VERIFIER).returncode == 0

    options = ("--cross-check", "--format", "json", "--sign", key)
    run = occlum_verify(*options, good, bad, before=FAULTY_VERIFIER)
    results = {Path(each["path"]): each for each in json.loads(run.stdout)["results"]}
    assert run.returncode == 1
    assert (results[good]["verdict"], results[bad]["verdict"]) == ("approved", "rejected")
    assert [finding["rule"] for finding in results[bad]["findings"]] == ["cross-check"]
    assert set(results[bad]["cross_check"]["escapes"][0]["registers"]) == {"rax", "rcx"}
    assert good.read_bytes().endswith(b"OCCLUMSG")
    assert bad.read_bytes() == elf.build(INDEXED.format(8))


def test_it_shows_coverage_and_registers_and_leaves_no_file(folder):
    """PyVEX would leave a pickle in the temporary directory, and read it back the next time."""
    (folder / "tmp").mkdir()
    files = folder / "good.elf", folder / "bad.elf"
    run = occlum_verify("--cross-check", *files, TMPDIR=str(folder / "tmp"))
    shown = " ".join(run.stdout.split())
    assert (run.returncode, run.stderr) == (1, "")
    assert "cross-check: no escape; started from 1 of 1 labels" in shown
    assert "unproven-access" in shown
    assert "from the label at 0x1000 with %rax=0x" in shown
    assert list((folder / "tmp").iterdir()) == []


def test_without_angr_it_says_how_to_install_it(folder):
    run = occlum_verify("--cross-check", folder / "good.elf", before=NO_ANGR)
    assert run.returncode == 2
    assert "pip install '.[angr]'" in run.stderr
    assert "approved" not in run.stdout
    assert occlum_verify(folder / "good.elf", before=NO_ANGR).returncode == 0
