"""Programs do under shuffling what they do natively."""

import shutil
import subprocess
from pathlib import Path

import pytest
import redis

from occlum_verify.toolchain._driver import main_cxx
from tests.assurance.compiler import campaign
from tests.assurance.layouts.relaid import Original
from tests.loader.real import servers, unix
from tests.programs.test_real_programs import ONLY_THE_C_LOCALE
from tests.support import loader
from tests.support.programs import program
from tests.support.sources import run, source
from tests.support.toolchain import compile_files

HERE = Path(__file__).parent
MOVING = [HERE / "moving.c", "-Wall", "-Wextra", "-Werror", "-Wno-frame-address"]
OFTEN = ["--shuffle", "1ms"]


def slow(*values):
    return [pytest.param(each, marks=pytest.mark.slow) for each in values]


def shuffled(path, *arguments, options=(), **more) -> bytes:
    done = loader.run(loader.approve(path), *arguments, options=[*OFTEN, *options], **more)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr[-1000:]
    return done.stdout


@pytest.mark.parametrize(
    "flags",
    [
        "-O2 -DNESTED",
        *slow("-O0 -DNESTED", "-O2 --check-calls", "-Os -g -DNESTED -Wl,--wrap=absent"),
        *slow("-O3 -fno-omit-frame-pointer -ffunction-sections -Wl,--gc-sections"),
        *slow("-O2 --store=paging", "-O2 --random-heap"),
    ],
)
def test_addresses_of_code_outlive_a_shuffle(flags, tmp_path):
    path = compile_files(MOVING, tmp_path / "elf", flags=["--shuffle", *flags.split(), "-lunwind"])
    assert shuffled(path) == b"ok\n"
    assert Original(path.read_bytes()).fault(flags) == ""


def test_and_those_cases_hold_natively(tmp_path):
    command = ["gcc", "-O2", "-DNESTED", *MOVING, "-z", "execstack", "-o", tmp_path / "native"]
    subprocess.run(command, check=True)
    assert subprocess.check_output([tmp_path / "native"]) == b"ok\n"


@pytest.mark.slow
def test_a_module_calls_back_and_jumps_and_is_unwound(tmp_path):
    module = compile_files([HERE / "module.c"], tmp_path / "module.so", flags=["-O2", "-shared"])
    flags = ["-O2", "--shuffle", "-rdynamic", "-lunwind"]
    host = compile_files([HERE / "host.c"], tmp_path / "host", flags=flags)
    assert shuffled(host, loader.approve(module, module), options=["--dir", tmp_path]) == b"ok\n"
    assert Original(host.read_bytes()).fault(1) == ""


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(HERE.parent.glob("features/*.c")), ids=lambda p: p.stem)
def test_features_of_c(path, tmp_path):
    flags = ["-O2", "--param=case-values-threshold=4"]
    plain = loader.run(loader.approve(compile_files([path], tmp_path / "plain", flags=flags)))
    output = shuffled(compile_files([path], tmp_path / "elf", flags=[*flags, "--shuffle"]))
    assert output == plain.stdout != b""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exceptions", "language"])
def test_features_of_cxx(name, tmp_path):
    features = HERE.parent / "cxx" / "features"
    files = [features / f"{name}.cpp", "-xc", features / "through_c.c"]
    flags = ["--shuffle", "-O2", "-w", "-std=c++20", "-fexceptions"]
    assert main_cxx([*flags, *map(str, files), "-o", str(tmp_path / "elf")]) == 0
    assert shuffled(tmp_path / "elf", options=["--dir", tmp_path], cwd=tmp_path) == b"ok\n"
    assert Original((tmp_path / "elf").read_bytes()).fault(name) == ""


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "count"), [("torture", 30), ("csmith", 10)])
def test_a_sample_of_the_compiler_campaigns(suite, count):
    jobs = campaign.jobs(suite, count=count)
    outcomes = {campaign.check(job, [campaign.SHUFFLED])[campaign.SHUFFLED] for job in jobs}
    assert outcomes - {campaign.NO_REFERENCE} == {campaign.PASSED}


@pytest.mark.slow
def test_lua_passes_the_portable_part_of_its_suite(tmp_path):
    suite = shutil.copytree(source("lua") / "testes", tmp_path / "testes")
    options = ["--dir", suite, "--dir", f"{tmp_path}:/tmp", "--env", "PATH=/"]
    arguments = ["-e", "_U=true", "-e", ONLY_THE_C_LOCALE, "all.lua"]
    output = shuffled(program("lua", "gs2", "--shuffle"), *arguments, options=options, cwd=suite)
    assert b"final OK !!!" in output


@pytest.mark.slow
def test_redis_serves_on_several_threads_and_forks_for_snapshots(tmp_path):
    words, start = unix.last_link("redis", "gs2")
    run([*unix.compiler("gs2"), "--shuffle", *words, "-o", tmp_path / "redis"], start)
    signed = loader.approve(tmp_path / "redis")

    def command(folder, port):
        grants = ["--dir", folder, "--env", f"TMPDIR={folder}", "--listen", f"127.0.0.1:{port}"]
        return loader.command(signed, options=[*OFTEN, *grants])

    threads = ["--io-threads", "2", "--io-threads-do-reads", "yes"]
    with servers.redis(command, tmp_path, "--save", "", *threads) as server:
        client = redis.Redis("127.0.0.1", server.port, socket_timeout=servers.PATIENCE)
        load = [
            "redis-benchmark",
            "-h",
            "127.0.0.1",
            "-p",
            str(server.port),
            "-n",
            "10000",
            "-P",
            "8",
        ]
        for _ in range(3):
            client.bgsave()
            subprocess.run([*load, "incr", "count"], check=True, capture_output=True)
            while client.info()["rdb_bgsave_in_progress"]:
                assert client.eval("return pcall(error) or 7", 0) == 7  # by longjmp
            assert client.info()["rdb_last_bgsave_status"] == "ok"
        count = client.get("count")
        assert int(count) >= 30000 and client.info()["io_threaded_reads_processed"]
        client.save()
    with servers.redis(command, tmp_path, "--save", "") as server:
        assert redis.Redis("127.0.0.1", server.port).get("count") == count
