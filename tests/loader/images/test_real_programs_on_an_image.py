"""Unmodified programs, with all their files in an image. What they leave is checked outside."""

import bz2
import contextlib
import shutil
import sqlite3
import subprocess

import pytest

from tests.loader.images.tool import fs
from tests.loader.real import servers, unix
from tests.loader.real.test_servers import ask
from tests.loader.real.test_shells import MAKEFILE
from tests.support import loader, programs, sources

pytestmark = pytest.mark.slow


def packed(root, key):
    """The loader's words up to the program, with that tree as the whole file system."""
    image = root.with_suffix(".img")
    fs("pack", root, image, "--key", key)
    options = ["--image", f"{image}:/", "--image-key", key, "--image-cache", "4M"]
    return [loader.loader(), "--trust", loader.trust(), *options, "--env", "PATH=/bin"]


def unpacked(root, key):
    fs("check", root.with_suffix(".img"), "--key", key)
    fs("unpack", root.with_suffix(".img"), root.with_suffix(".after"), "--key", key)
    return root.with_suffix(".after")


def shell(words, script):
    return subprocess.check_output([*words, "/bin/sh", "-c", script], text=True, timeout=1800)


@pytest.mark.parametrize("mapped", [0, 1 << 26])
def test_three_processes_share_a_sqlite_database_through_its_wal(key, tmp_path, mapped):
    root = tmp_path / "root"
    unix.install(root / "bin", "gs2", "dash")
    loader.approve(programs.program("sqlite", "gs2"), root / "bin/sqlite")
    settings = f".bail on\n.timeout 300000\npragma mmap_size={mapped};pragma wal_autocheckpoint=50;"
    insert = "insert into t select count(*), randomblob(3000) from t;\n"
    (root / "work.sql").write_text(f"{settings}\n{insert * 200}")
    words = packed(root, key)
    assert shell(words, "sqlite t.db 'pragma journal_mode=wal; create table t(n, b)'") == "wal\n"
    shell(words, "for i in 1 2 3; do sqlite t.db <work.sql & done; wait")
    with contextlib.closing(sqlite3.connect(unpacked(root, key) / "t.db")) as native:
        assert native.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert [n for (n,) in native.execute("select n from t")] == list(range(600))


def test_redis_saves_and_gets_all_back_after_a_kill(key, tmp_path):
    root = tmp_path / "root"
    unix.install(root / "bin", "gs2", "redis")
    words = packed(root, key)
    settings = ["--enable-debug-command", "yes", "--save", ""]
    logging = [*settings, "--appendonly", "yes", "--appendfsync", "always"]

    def command(_folder, port):
        return [*words, "--listen", f"127.0.0.1:{port}", "/bin/redis"]

    with servers.redis(command, tmp_path, *logging) as server:
        assert ask(server, "debug", "populate", "50000") == "OK"
        ask(server, "bgrewriteaof")
        server.wait_for("Background AOF rewrite finished successfully")
        assert ask(server, "set", "last", "word") == "OK"
        digest = ask(server, "debug", "digest")
    with servers.redis(command, tmp_path, *logging) as server:
        assert ask(server, "debug", "digest") == digest
        ask(server, "bgsave")
        server.wait_for("Background saving terminated with success")
        assert server.stop() == 0
    with servers.redis(lambda *_: ["redis-server"], unpacked(root, key), *settings) as native:
        assert ask(native, "debug", "digest") == digest


def test_make_builds_bzip2_with_tcc(key, tmp_path):
    root = tmp_path / "root"
    work = root / "work"
    unix.install(root / "bin", "gs2", "dash", "busybox", "make")
    loader.approve(programs.program("tcc", "gs2"), root / "bin/tcc").chmod(0o755)
    for name in ("tcc", "bzip2"):
        shutil.copytree(sources.source(name), work / name)
    for part in ("include", "lib"):
        shutil.copytree(f"/usr/{part}/x86_64-linux-musl", work / "musl" / part)
    (work / "Makefile").write_text(MAKEFILE)
    (work / "ar").write_text('shift; exec tcc -ar rcs "$@"')
    words = packed(root, key)
    shell(words, "cd /work && make -j3")
    assert "is up to date" in shell(words, "cd /work && make")
    text = (work / "bzip2/manual.html").read_bytes()
    built = unpacked(root, key) / "work/bzip2/bzip2"
    assert bz2.decompress(subprocess.check_output([built], input=text)) == text
