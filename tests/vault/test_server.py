"""samples/vault-server.c, and the list of its functions that reach the vault."""

import os
import re
import subprocess

import pytest

from occlum_verify.cli.inspect import _main as inspect_command
from tests.cli import tools
from tests.support import elf, loader, toolchain

KEY, OTHER = os.urandom(16), os.urandom(16)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "--check-calls"]
    path = tmp_path_factory.mktemp("server") / "server"
    toolchain.compile_files([loader.ROOT / "samples/vault-server.c"], path, "gs", flags)
    return loader.approve(path, path)


class Client:
    def __init__(self, server, place):
        command = loader.command(server, place, options=["--memory=1M", "--stack=64K"])
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
        self.process.stdin.write(KEY)
        self.key, self.pointer = (int(each, 16) for each in self.ask("where").split())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        return self.process.stdout.readline().decode().strip()

    def window(self):
        """All that any pointer can read, as the kernel has it."""
        base = int.from_bytes(bytes.fromhex(self.ask("peek 0x10000"))[:8], "little")
        with open(f"/proc/{self.process.pid}/maps") as maps:
            readable = re.findall(r"^(\w+)-(\w+) r", maps.read(), re.MULTILINE)
        with open(f"/proc/{self.process.pid}/mem", "rb", buffering=0) as memory:
            spans = [(int(start, 16), int(end, 16)) for start, end in readable]
            inside = [(start, end) for start, end in spans if 0 <= start - base < 1 << 32]
            return b"".join(os.pread(memory.fileno(), end - start, start) for start, end in inside)


def test_the_bugs_give_up_and_replace_a_key_on_the_heap(server):
    with Client(server, "heap") as client:
        assert KEY in client.window()
        assert client.ask(f"peek {client.key:x}") == client.ask(f"send {client.key:x}") == KEY.hex()
        for request, new in (("poke", OTHER), ("take", KEY)):
            assert client.ask(f"check {new.hex()}") == "no"
            assert client.ask(f"{request} {client.key:x} {new.hex()}") == "done"
            assert client.ask(f"check {new.hex()}") == "yes"


def test_the_same_bugs_cannot_reach_a_key_in_the_vault(server):
    with Client(server, "vault") as client:
        bases = bytes.fromhex(client.ask("peek 0x10000") + client.ask("peek 0x10010"))
        window, vault = (int.from_bytes(bases[at : at + 8], "little") for at in (0, 16))
        for address in (client.key, vault + client.key, (vault - window + client.key) % 2**64):
            assert client.ask(f"check {OTHER.hex()}") == "no"
            requests = ("peek", "poke", "send", "take")
            answers = [client.ask(f"{each} {address:x} {OTHER.hex()}") for each in requests]
            assert answers == ["fault", "fault", "Bad address", "Bad address"]
        assert client.ask(f"poke {client.pointer:x} {OTHER.hex()}") == "fault"
        memory = client.window()
        assert KEY[:8] not in memory and KEY[8:] not in memory
        assert client.ask(f"check {KEY.hex()}") == "yes"


def test_inspect_lists_the_functions(server, capfd, tmp_path):
    assert inspect_command.main([str(server)]) == 0
    listed = capfd.readouterr().out.partition("vault guards\n")[2].split()[1::2]
    assert sorted(listed) == ["__occlum_checked_start", "is_key", "load_key"]
    assert inspect_command.main([str(server), "--function", "is_key"]) == 0
    assert capfd.readouterr().out.count("vault guard") == 6
    (tmp_path / "plain").write_bytes(elf.build("nop", "gs2"))
    assert inspect_command.main([str(tmp_path / "plain")]) == 0
    assert "vault guards" not in capfd.readouterr().out


def test_verify_holds_a_file_to_a_list(server, occlum_verify, tmp_path):
    most = ["--vault-functions", "__occlum_checked_start, load_key"]
    assert occlum_verify(server, *most, "--vault-functions=is_key,unused")[0] == 0
    status, text = occlum_verify(server, *most)
    assert status == 1 and "[vault-function]" in text and "is_key" in text
    assert "load_key" not in text
    subprocess.run(["strip", server, "-o", tmp_path / "stripped"], check=True)
    assert occlum_verify(tmp_path / "stripped")[0] == 0
    status, text = occlum_verify(tmp_path / "stripped", *most, "--vault-functions=is_key")
    assert status == 1 and "no function that the symbols name" in text


def test_a_file_that_breaks_the_list_is_not_signed(occlum_verify, tmp_path):
    key = tmp_path / "key"
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    for snippet, status in (("vault rax,eax; mov (%rax),%al", 1), ("vault rax,eax; nop", 0)):
        (tmp_path / "in").write_bytes(elf.build(snippet, "vault"))
        signing = ["--sign", key, "-o", tmp_path / "out"]
        assert occlum_verify(tmp_path / "in", "--vault-functions=", *signing)[0] == status
        assert (tmp_path / "out").exists() == (status == 0)


def test_the_list_is_refused_where_nothing_is_verified(server, occlum_verify):
    checking = ["--check-signature", "--trust", loader.trust()]
    status, text = occlum_verify(server, "--vault-functions=", *checking)
    assert status == 2 and "cannot be used together" in text


def test_development_mode_verifies_a_program_that_asks_for_a_vault(server, tmp_path):
    """It must not take the longer note for none, and start the file as a native one."""
    (tmp_path / "good").write_bytes(server.read_bytes())
    (tmp_path / "bad").write_bytes(elf.build("mov $60,%eax; mov $7,%edi; syscall", "vault"))
    runs = {}
    for name in ("good", "bad"):
        (tmp_path / name).chmod(0o755)
        command = ["occlum-run", "--dev", "sh", "-c", f"./{name} vault"]
        request = "A" * 16 + "check " + "41" * 16
        environment = tools.environment(loader=True)
        runs[name] = tools.run(*command, input=request, cwd=tmp_path, env=environment)
    assert (runs["good"].returncode, runs["good"].stdout) == (0, "yes\n")
    assert runs["bad"].returncode == 126 and "forbidden-instruction" in runs["bad"].stderr
