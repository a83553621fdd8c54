"""No linker option that main refuses gave a working program in a release."""

import shutil

from tests.toolchain import ld_options
from tests.toolchain.test_linker_options import INPUTS, PROGRAM, behaviour


def test_what_is_refused_never_worked(old, new, tmp_path):
    ld_options.write_files(tmp_path)
    shutil.copy(PROGRAM, tmp_path / "main.c")
    (tmp_path / "twice.c").write_text("int twice(int n) { return 2 * n; }\n")
    old.run("occlum-cc", "-O2", "-c", "main.c", "twice.c", cwd=tmp_path)
    old.run("ar", "rcs", "libtwice.a", "twice.o", cwd=tmp_path)

    def works(version, words):
        output = tmp_path / "a.out"
        output.unlink(missing_ok=True)
        options = [f"-Wl,{each}" for each in words]
        version.run("occlum-cc", *options, *INPUTS, cwd=tmp_path, status=None)
        return output.exists() and behaviour(output.read_bytes()) == "works"

    assert works(old, []) and works(new, [])
    failing = [words for words in ld_options.listed() if not works(new, words)]
    assert [words for words in failing if works(old, words)] == []
    assert ["-no-pie"] in failing
