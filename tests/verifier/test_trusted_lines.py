"""scripts/trusted-lines leaves out nothing that a verdict, a signature or a load depends on."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import elf

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = ROOT / "scripts/trusted-lines"
# Prints each file that the statement imports or opens. With no stored forms, it must ask VEX too.
PROBE = """
import sys
data, opened = sys.stdin.buffer.read(), []
sys.addaudithook(lambda event, args: event == "open" and opened.append(args[0]))
from occlum_verify import verifier
from occlum_verify.rangeanalysis import effects
effects.FORMS.clear()
assert {statement}
ours = [module for name, module in sys.modules.items() if name.startswith("occlum_verify.")]
print(*opened, *(module.__file__ for module in ours), sep="\\n")
"""
# What the build makes, and a counted file that it is made from.
MADE = {
    "disasm/_zydis.py": "disasm/zydis/src/lib.rs",
    "rangeanalysis/forms.json": "rangeanalysis/precompute.py",
    "rangeanalysis/joined.py": "rangeanalysis/joining.py",
}


def counted(*parts):
    lines = subprocess.check_output([SCRIPT, "--files"], text=True).splitlines()
    return [line.split("\t")[1] for line in lines if line.startswith(parts or "")]


def used_by(statement):
    command = [sys.executable, "-c", PROBE.format(statement=statement)]
    file = elf.wrap(elf.assemble("push %rax; pop %rax", "gs"), "gs")
    used = set()
    for line in subprocess.check_output(command, input=file).decode().splitlines():
        path = Path(os.path.realpath(line))
        ours = path.is_file() and path.is_relative_to(ROOT) and not path.is_relative_to(sys.prefix)
        if ours and path.suffix != ".pyc":
            if path.suffix == ".so":
                path = path.with_name(path.name.partition(".")[0] + ".py")
            name = str(path.relative_to(ROOT))
            used.add(MADE.get(name, name))
    return used


def test_an_approval_uses_only_counted_files():
    used = used_by("verifier.verify(data).approved")
    assert {"disasm/allowed.txt", "rangeanalysis/precompute.py", "rangeanalysis/vex.py"} <= used
    assert used - set(counted("verdict")) == set()


def test_a_signature_uses_only_counted_files():
    signer = "__import__('occlum_verify.signing').signing.generate_signer()"
    used = used_by(f"verifier.verify_and_sign(data, {signer}).data")
    assert used & set(counted("signature"))
    assert used - set(counted("verdict", "signature")) == set()


def test_the_code_that_explains_a_rejection_would_be_noticed():
    assert "explain/__init__.py" in used_by("verifier.verify(data[:99]).findings")
    assert "explain/__init__.py" not in counted()


def test_each_source_file_of_a_trusted_folder_is_counted_once():
    folders = ["disasm", "rangeanalysis", "verifier", "signing", "enclave-loader"]
    tracked = subprocess.check_output(["git", "ls-files", *folders], cwd=ROOT, text=True).split()
    no_code = (".pyi", ".typed", ".md", ".mk", ".pc.in", "Makefile", "rust/Cargo.toml")
    sources = {name for name in tracked if not name.endswith(no_code) and "/tests/" not in name}
    assert sources - set(counted()) == set()
    assert len(counted()) == len(set(counted()))


def test_the_counts_are_of_the_listed_files():
    lines = [line for name in counted() for line in (ROOT / name).read_text().splitlines()]
    rows = subprocess.check_output([SCRIPT], text=True).splitlines()
    assert sum(int(row.split()[0]) for row in rows) == sum(bool(line.strip()) for line in lines)
