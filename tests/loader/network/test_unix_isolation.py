"""Unix sockets against the host's sockets, its descriptors and its limits."""

import os
import resource
import socket
import subprocess

import pytest

from tests.support import loader, toolchain
from tests.support.network import is_untouched


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("abstract", [False, True])
def test_no_socket_of_the_host_is_reached(sandbox, monkeypatch, kind, abstract):
    monkeypatch.chdir(sandbox.folder / "work")
    name = f"occlum-test-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind("\0" * abstract + name)
        if kind == socket.SOCK_STREAM:
            server.listen()
        result = sandbox.run("reach_for_the_host", ("@" if abstract else "/work/") + name)
        assert result.returncode == 0, result.stderr
        assert is_untouched(server)


def test_the_host_cannot_reach_a_programs_socket(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.folder / "work")
    with sandbox.start("listen_by_name", "/work/s") as program:
        assert program.stdout.read(1) == b"!"
        with socket.socket(socket.AF_UNIX) as client, pytest.raises(ConnectionRefusedError):
            client.connect("s")
        program.stdin.close()
        assert program.wait(600) == 0


def test_no_descriptor_passes_over_a_socket_that_is_standard_input(sandbox):
    ours, theirs = socket.socketpair()
    with ours, theirs, open(sandbox.folder / "secret") as secret:
        socket.send_fds(ours, [b"x"], [secret.fileno()])
        assert subprocess.run(sandbox.command("take_from_the_host"), stdin=theirs).returncode == 0


@pytest.mark.parametrize("sanitized", [False, True])
def test_descriptors_in_flight_stop_at_the_limit_and_are_all_freed(sandbox, sanitized):
    """The chain of sockets is far deeper than a close could recurse."""
    limit = min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    words = sandbox.command("pass_to_the_limit", sanitized=sanitized)
    result = subprocess.run(["prlimit", f"--nofile={limit}", *words], capture_output=True)
    assert result.returncode == 0, result.stderr
    depth, held = map(int, result.stdout.split())
    assert limit // 5 < depth < limit // 3
    assert limit // 2 < held < limit


# The first to start listens, and tells the second so down the pipe that joins them.
PEERS = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(void)
{
    struct sockaddr_un name = {AF_UNIX, "\0meeting"};
    struct ucred peer = {-1};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (getpid() == 2) {
        if (bind(fd, (void *)&name, sizeof name) || listen(fd, 1) || write(1, "!", 1) != 1)
            return 1;
        fd = accept(fd, NULL, NULL);
    } else if (getchar() != '!' || connect(fd, (void *)&name, sizeof name)) {
        return 1;
    }
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid != 0 || peer.uid != geteuid();
}
"""


def test_a_peer_that_the_host_started_separately_has_no_process_id(tmp_path):
    loader.loader()
    build = ["gcc", f"-I{loader.SOURCE}/include", loader.ROOT / "samples/host.c"]
    build += [loader.SOURCE / "libocclum-loader.a", "-lsodium", "-pthread", "-o", tmp_path / "host"]
    subprocess.run(build, check=True)
    peer = loader.approve(toolchain.compile_c(PEERS, tmp_path))
    words = [tmp_path / "host", loader.trust(), peer, peer]
    result = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert result.stderr == f"{peer}: exit status 0\n" * 2
