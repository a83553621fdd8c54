"""Real programs as processes of the library OS. None is patched."""

import os
import random
import re
import sqlite3
import subprocess

import pytest

from tests.loader.real import recipes
from tests.support import loader, programs

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("profile", ["gs2", "mpx"])]


def test_lighttpd_serves_curl_and_wrk(profile, tmp_path):
    signed = loader.approve(recipes.lighttpd(profile))
    (tmp_path / "index.html").write_text("<p>sandboxed</p>")
    (tmp_path / "large").write_bytes(large := os.urandom(5 << 20))

    def command(port, arguments):
        grants = ["--dir", f"{tmp_path}:ro", "--listen", f"127.0.0.1:{port}"]
        return loader.command(signed, *arguments, options=grants)

    def curl(*words):
        return subprocess.check_output(["curl", "-sS", "--noproxy", "*", *words], timeout=300)

    with recipes.serving(tmp_path, command) as (url, server):
        assert curl(f"{url}/") == b"<p>sandboxed</p>"
        assert curl(f"{url}/large") == large
        assert b"404" in curl(f"{url}/missing")
        load = ["wrk", "-t1", "-c8", "-d3", "--timeout=60", f"{url}/"]
        report = subprocess.check_output(load, text=True)
        assert int(re.search(r"(\d+) requests in", report)[1]) > 0
        assert "errors" not in report
        assert "Non-2xx" not in report
        server.terminate()
        server.wait(300)
    assert "server stopped" in (tmp_path / "log").read_text()


def test_tcc_compiles_a_file(profile, tmp_path):
    (tmp_path / "a.c").write_text("int f(int n) { return n < 2 ? n : f(n-1) + f(n-2); }")
    (tmp_path / "main.c").write_text("int f(int); int main(void) { return f(10); }")
    signed = loader.approve(programs.program("tcc", profile))
    result = loader.run(signed, "-c", "a.c", "-o", "a.o", options=["--dir", "."], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    subprocess.run(["gcc", "main.c", "a.o", "-o", "a"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a"]).returncode == 55


def test_zstd_compresses_with_four_threads(profile):
    words = [b"%x " % n for n in range(5000)]
    text = b"".join(random.Random(1).choices(words, k=800_000))
    native = subprocess.check_output([recipes.zstd_threads("gcc"), "4"], input=text)
    signed = loader.approve(recipes.zstd_threads(profile))
    result = loader.run(signed, "4", input=text, options=["--trace"])
    assert (result.returncode, result.stdout) == (0, native)
    assert len(native) < len(text) / 2
    assert result.stderr.count(b"] clone(") == 4


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_native_sqlite_shares_a_database_with_the_shell(profile, journal, tmp_path):
    signed = loader.approve(programs.program("sqlite", profile))

    def shell(script):
        return loader.run(signed, "t.db", script, options=["--dir", "."], cwd=tmp_path)

    result = shell(
        f"pragma journal_mode={journal}; create table t(n);"
        "insert into t select value from generate_series(1, 5000); vacuum;"
    )
    assert (result.returncode, result.stdout) == (0, f"{journal}\n".encode()), result.stderr
    native = sqlite3.connect(tmp_path / "t.db")
    assert native.execute("pragma integrity_check").fetchall() == [("ok",)]
    assert native.execute("select sum(n) from t").fetchone() == (12502500,)
    native.execute("insert into t values (0)")
    assert b"locked" in shell("delete from t").stderr
    native.commit()
    assert shell("select count(*) from t").stdout == b"5001\n"
    native.close()
