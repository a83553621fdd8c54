"""OpenSSL and mbedtls, with their assembly on. A cold run takes about 25 minutes of CPU."""

import re
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

from occlum_verify.verifier import verify
from tests.support import loader
from tests.support.toolchain import PROFILES
from tests.toolchain.assembly import libraries

pytestmark = pytest.mark.slow

SUITES = [
    ("-tls1_3", "-ciphersuites", "TLS_AES_128_GCM_SHA256"),
    ("-tls1_3", "-ciphersuites", "TLS_CHACHA20_POLY1305_SHA256"),
    ("-tls1_2", "-cipher", "ECDHE-RSA-AES256-GCM-SHA384"),
    ("-tls1_2", "-cipher", "ECDHE-RSA-AES128-SHA256"),
]


def test_openssl_passes_its_own_tests():
    done = libraries.openssl_tests()
    assert done.returncode == 0 and "Result: PASS" in done.stdout, done.stdout[-5000:]
    assert int(re.search(r"Files=\d+, Tests=(\d+)", done.stdout)[1]) > 2000


def test_mbedtls_passes_its_own_tests():
    done = libraries.mbedtls_tests()
    assert done.returncode == 0, done.stdout[-5000:]
    assert "PASSED (103 suites" in done.stdout


@pytest.mark.parametrize("profile", PROFILES)
def test_every_version_of_openssls_assembly_gives_what_it_does_natively(profile, tmp_path):
    source = Path(__file__).with_name("primitives.c")
    commands = [libraries.program(source, each, tmp_path) for each in (profile, libraries.NATIVE)]
    for cpu, variables in libraries.OLDER_CPUS.items():
        found, native = (subprocess.run(x, env=variables, capture_output=True) for x in commands)
        assert native.stdout.splitlines()[-1].startswith(b"curves"), (cpu, native.stdout)
        assert (found.returncode, found.stdout) == (0, native.stdout), (cpu, found.stderr)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Makes the words that run the signed `openssl`, with a key and its certificate in /keys."""
    program = libraries.openssl("apps/openssl") / "apps/openssl"
    assert verify(program.read_bytes()).policy_version == 2
    signed, keys = loader.approve(program), tmp_path_factory.mktemp("keys")
    make = "req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=localhost"
    subprocess.run(["openssl", *make.split()], cwd=keys, check=True, capture_output=True)

    def words(*arguments, grants):
        return loader.command(signed, *arguments, options=["--dir", f"{keys}:/keys:ro", *grants])

    words.keys = keys
    return words


@pytest.mark.parametrize("suite", SUITES, ids=[each[2] for each in SUITES])
def test_its_client_talks_to_a_native_server(command, suite):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(command.keys / "certificate", command.keys / "key")
    heard = []

    def serve(server):
        with context.wrap_socket(server.accept()[0], server_side=True) as peer:
            heard.extend([peer.cipher()[0], peer.recv(99)])
            peer.sendall(b"pong\n" * 20_000)
            peer.unwrap()

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(600)
        thread = threading.Thread(target=serve, args=[server], daemon=True)
        thread.start()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        checks = ["-CAfile", "/keys/certificate", "-verify_return_error", "-quiet", *suite]
        words = command("s_client", "-connect", address, *checks, grants=["--connect", address])
        done = subprocess.run(words, input=b"ping\n", capture_output=True, timeout=600)
        assert (done.returncode, done.stdout) == (0, b"pong\n" * 20_000), done.stderr
        thread.join()
    assert heard == [suite[2], b"ping\n"]


@pytest.mark.parametrize("suite", SUITES, ids=[each[2] for each in SUITES])
def test_its_server_talks_to_a_native_client(command, suite):
    files = ["-cert", "/keys/certificate", "-key", "/keys/key"]
    arguments = ["s_server", "-accept", "127.0.0.1:0", "-naccept", 1, "-rev", *files, *suite]
    words = command(*arguments, grants=["--listen", "127.0.0.1:0"])
    context = ssl.create_default_context(cafile=command.keys / "certificate")
    context.set_ciphers("ALL")
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            said = next(line for line in server.stdout if line.startswith("ACCEPT"))
            plain = socket.create_connection(("127.0.0.1", int(said.rpartition(":")[2])), 600)
            with context.wrap_socket(plain, server_hostname="localhost") as peer:
                peer.sendall(b"ping\n")
                assert (peer.recv(99), peer.cipher()[0]) == (b"gnip\n", suite[2])
            assert server.wait(600) == 0
        finally:
            server.kill()
