"""Modules of real programs, from unmodified source."""

import shutil
import subprocess

import pytest

from tests.dl.building import Folder
from tests.loader.real import servers, unix
from tests.support import loader, programs
from tests.support.sources import run, source

pytestmark = pytest.mark.slow


def approve_all(folder):
    """Redis wants a module to be executable."""
    for module in folder.glob("*.so"):
        loader.approve(module, module).chmod(0o755)


@pytest.mark.parametrize("profile", ["gs2", "gs1"])
def test_lua_passes_its_tests_of_c_modules(profile, tmp_path):
    lua = shutil.copytree(source("lua"), tmp_path / "lua")
    libraries = lua / "testes/libs"
    run(["make", f"CC={' '.join(unix.compiler(profile))}"], libraries)
    approve_all(libraries)
    files = programs.recipe("lua").sources
    pairs = zip(files, programs.objects("lua", profile), strict=True)
    parts = [path if path.name == "loadlib.c" else built for path, built in pairs]
    Folder(lua, profile).program("lua", "-DLUA_USE_LINUX", "-Wl,-E", *parts, "-ldl")

    def attrib():
        return loader.run(lua / "lua", "attrib.lua", options=["--dir", lua], cwd=lua / "testes")

    done = attrib()
    assert done.returncode == 0 and done.stdout.endswith(b"OK\n"), done
    assert b"cannot load dynamic library" not in done.stdout
    last = libraries / "lib2-v2.so"
    last.write_bytes(last.read_bytes()[:-1])
    assert b"lib2-v2.so: not signed" in attrib().stderr


def test_sqlite_is_a_module_and_loads_extensions(tmp_path):
    root, folder = source("sqlite"), Folder(tmp_path.resolve(), "gs2")
    include = f"-I{root}/build"
    folder.module("sqlite3", programs.first_object(root / "build/sqlite3.c", ["-O0", "-fPIC"], 2))
    shell = programs.first_object(root / "build/shell.c", ["-O0", include], 2)
    folder.program("sqlite3", shell, "-lsqlite3")
    for name in ("rot13", "csv", "percentile"):
        folder.link(f"{name}.so", "-shared", "-O2", include, root / f"ext/misc/{name}.c")
    (tmp_path / "data.csv").write_text("uryyb,1\njbeyq,2\n,6\n")
    said = folder.output(
        *("sqlite3", "-bail", ":memory:", ".load ./rot13", ".load ./csv", ".load ./percentile"),
        "CREATE VIRTUAL TABLE temp.t USING csv(filename='data.csv')",
        "SELECT group_concat(rot13(c0), ' '), percentile(c1 + 0, 75) FROM t",
    )
    assert said == "hello world |4.0"
    (tmp_path / "rot13.so").write_bytes((tmp_path / "rot13.so").read_bytes()[:-1])
    assert "not signed" in folder.run("sqlite3", ":memory:", ".load ./rot13").stderr


def ask(server, *words):
    command = ["redis-cli", "-h", "127.0.0.1", "-p", str(server.port), *map(str, words)]
    return subprocess.check_output(command, text=True, timeout=servers.PATIENCE).strip()


def test_redis_loads_saves_and_unloads(tmp_path):
    shutil.copy(source("redis") / "src/redismodule.h", tmp_path)
    modules = shutil.copytree(source("redis") / "src/modules", tmp_path / "modules")
    tools = [f"{name}={' '.join(unix.compiler('gs2'))}" for name in ("CC", "LD")]
    run(["make", *tools, "helloworld.so", "hellotype.so"], modules)
    shutil.copy(modules / "helloworld.so", modules / "unsigned")
    approve_all(modules)
    command = servers.launcher("redis")
    settings = ["--enable-module-command", "yes", "--loadmodule", modules / "hellotype.so"]

    with servers.redis(command, tmp_path, *settings, "--save", "") as server:
        assert "ERR" in ask(server, "module", "load", modules / "unsigned")
        server.wait_for("unsigned: not signed")
        for count in (1, 2):
            assert ask(server, "module", "load", modules / "helloworld.so") == "OK"
            assert ask(server, "hello.push.native", "list", "item") == str(count)
            assert ask(server, "hellotype.insert", "numbers", 10 - count) == str(count)
            assert ask(server, "bgsave") == "Background saving started"  # the fork calls a module
            server.wait_for("Background saving terminated with success", count)
            assert ask(server, "module", "unload", "helloworld") == "OK"
            assert "unknown command" in ask(server, "hello.simple")
        assert server.stop() == 0
    with servers.redis(command, tmp_path, *settings) as server:
        assert ask(server, "hellotype.range", "numbers", 0, 10).split() == ["8", "9"]
        assert ask(server, "llen", "list") == "2"
