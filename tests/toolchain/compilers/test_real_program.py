"""Lua, whose interpreter is a computed goto, passes its own tests when clang compiles it."""

import shutil

import pytest

from tests.programs.test_real_programs import ONLY_THE_C_LOCALE, sandboxed
from tests.support import compilers
from tests.support.programs import recipe
from tests.support.sources import source
from tests.support.toolchain import compile_files


@pytest.mark.slow
@pytest.mark.parametrize(("name", "profile"), [("clang", "gs1"), ("clang-23", "gs2")])
def test_lua(name, profile, tmp_path):
    files, flags = recipe("lua")
    flags = [f"--compiler={compilers.compiler(name)}", "-O2", *flags]
    lua = compile_files(files, tmp_path / "lua", profile, flags)
    suite = shutil.copytree(source("lua") / "testes", tmp_path / "testes")
    options = ["--dir", suite, "--dir", f"{tmp_path}:/tmp", "--env", "PATH=/"]
    arguments = ["-e", "_U=true", "-e", ONLY_THE_C_LOCALE, "all.lua"]
    assert b"final OK !!!" in sandboxed(lua, *arguments, options=options, cwd=suite)
