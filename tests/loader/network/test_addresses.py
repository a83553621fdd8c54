"""Grants of addresses, for TCP and UDP. Every address here is loopback, and the test's own."""

import socket
import subprocess
from errno import EACCES, EADDRINUSE, EAFNOSUPPORT, EDESTADDRREQ
from socket import AF_INET6, SOCK_DGRAM, SOCK_STREAM

import pytest

from tests.support import loader
from tests.support.network import is_untouched


def grant(server, protocol=""):
    return "{}:{}".format(*server.getsockname()) + protocol


@pytest.mark.parametrize(
    ("role", "protocol", "listen"),
    [
        ("udp_is_as_on_linux", "/udp", "127.0.0.1:0"),
        ("udp_is_as_on_linux", "", "127.0.0.1:0"),  # between inner sockets
        ("a_udp_server_answers_from_the_address_that_was_asked", "/udp", "0.0.0.0:0"),
        ("the_usual_socket_options_work", "/tcp", "localhost:0"),
    ],
)
@pytest.mark.parametrize("profile", ["gs", "gs1", "mpx"])
def test_sockets_do_what_they_do_on_linux(sandbox, native_programs, role, protocol, listen):
    options = ["--listen", listen + protocol, "--connect", f"127.0.0.0/8:1-65535{protocol}"]
    own_network = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    for words in ([native_programs / "cases", role], sandbox.command(role, options=options)):
        result = subprocess.run([*own_network, *words], capture_output=True, timeout=600)
        assert result.returncode == 0, result.stderr.decode()


def test_a_range_holds_its_addresses_and_ports_and_no_others(shell, serve):
    port = serve(SOCK_STREAM).getsockname()[1]
    for last in (3, 4, 7, 8):
        serve(SOCK_STREAM, f"127.0.0.{last}", port)
    program = shell("--connect", f"127.0.0.4/30:{port}")
    for form in ("127.0.0.{}", "::ffff:127.0.0.{}"):
        results = [program.reach((form.format(last), port)) for last in (3, 4, 7, 8)]
        assert results == [-EACCES, 0, 0, -EACCES]

    ports = sorted(serve(SOCK_STREAM).getsockname()[1] for _ in range(5))
    program = shell("--connect", f"127.0.0.1:{ports[1]}-{ports[3]}")
    assert [program.reach(("127.0.0.1", each)) for each in ports] == [-EACCES, 0, 0, 0, -EACCES]


def test_no_range_leads_to_an_address_outside_it(shell, serve):
    server = serve(SOCK_STREAM)
    port = server.getsockname()[1]
    program = shell("--connect", f"[::]/0:{port}", "--connect", f"0.0.0.0/8:{port}")
    for ip in ("127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0", "::ffff:0.0.0.0"):
        assert program.reach((ip, port)) == -EACCES
    assert is_untouched(server)


def test_a_grant_is_for_one_protocol(shell, serve):
    udp = serve(SOCK_DGRAM)
    address = udp.getsockname()
    assert shell("--connect", grant(udp)).socket(SOCK_DGRAM) == -EACCES
    assert shell("--listen", grant(udp)).socket(SOCK_DGRAM) == -EACCES
    program = shell("--connect", grant(udp), "--listen", grant(udp))
    fd = program.socket(SOCK_DGRAM)
    assert program.sendto(fd, address) == program.connect(fd, address) == -EACCES
    assert is_untouched(udp)

    tcp = serve(SOCK_STREAM)
    program = shell("--connect", grant(tcp, "/udp"), "--listen", "127.0.0.1:0/udp")
    assert program.reach(tcp.getsockname()) == -EACCES
    assert program.bind(program.socket(SOCK_STREAM), ("127.0.0.1", 0)) == -EACCES


def test_every_way_to_send_checks_the_destination(shell, serve):
    granted, other = serve(SOCK_DGRAM), serve(SOCK_DGRAM)
    program = shell("--connect", grant(granted, "/udp"))
    fd, fd6 = program.socket(SOCK_DGRAM), program.socket(SOCK_DGRAM, AF_INET6)
    for _ in ("unconnected", "connected"):
        for way in (program.sendto, program.sendmsg, program.sendmmsg):
            assert way(fd, other.getsockname()) == -EACCES
            assert way(fd6, ("::ffff:127.0.0.1", other.getsockname()[1])) == -EACCES
            assert way(fd, granted.getsockname()) == 1
            assert way(fd6, ("::ffff:127.0.0.1", granted.getsockname()[1])) == 1
            assert granted.recv(9) + granted.recv(9) == b"xx"
        assert program.sendto_unspecified(fd, other.getsockname()) == -EAFNOSUPPORT
        assert program.connect(fd, other.getsockname()) == -EACCES
        assert program.connect(fd, granted.getsockname()) == 0
    assert program.write(fd) == program.sendfile(fd) == 1
    assert granted.recv(9) + granted.recv(9) == b"xf"
    assert program.disconnect(fd) == 0
    assert program.write(fd) == program.sendfile(fd) == -EDESTADDRREQ
    assert is_untouched(other)


def test_a_thread_cannot_change_a_destination_after_its_check(sandbox, serve):
    granted, other = serve(SOCK_DGRAM), serve(SOCK_DGRAM)
    ports = f"{granted.getsockname()[1]},{other.getsockname()[1]}"
    options = ["--connect", grant(granted, "/udp")]
    assert sandbox.run("race_the_destination", ports, options=options).returncode == 0
    assert is_untouched(other) and not is_untouched(granted)


@pytest.mark.parametrize("how", ["read", "recvmsg", "recvmmsg", "peek"])
def test_a_client_hears_only_what_it_may_send_to(shell, serve, how):
    granted, other = serve(SOCK_DGRAM), serve(SOCK_DGRAM)
    program = shell("--connect", grant(granted, "/udp"))
    fd = program.socket(SOCK_DGRAM)
    assert program.bind(fd, ("127.0.0.1", 0)) == 0
    client = ("127.0.0.1", program.port(fd))
    other.sendto(b"from an intruder", client)
    granted.sendto(b"answer", client)
    assert program.hear(fd, how) == "answer"
    assert program.sendto(fd, other.getsockname()) == -EACCES


def test_a_server_answers_only_those_that_it_has_heard(shell, serve):
    client, other = serve(SOCK_DGRAM), serve(SOCK_DGRAM)
    program = shell("--listen", "127.0.0.1:0/udp")
    fd, second = program.socket(SOCK_DGRAM), program.socket(SOCK_DGRAM)
    assert program.bind(fd, other.getsockname()) == -EACCES
    assert program.bind(fd, ("127.0.0.1", 0)) == 0
    assert program.sendto(fd, client.getsockname()) == -EACCES
    client.sendto(b"question", ("127.0.0.1", program.port(fd)))
    assert program.hear(fd) == "question"
    assert program.sendto(fd, client.getsockname()) == 1 and client.recv(9) == b"x"
    assert program.sendto(fd, other.getsockname()) == -EACCES
    assert program.sendto(second, client.getsockname()) == -EACCES
    assert is_untouched(other) and is_untouched(client)


def test_udp_under_tcp_grants_stays_inside(shell, serve):
    outsider = serve(SOCK_DGRAM)
    address = ("127.0.0.77", outsider.getsockname()[1])
    text = "{}:{}".format(*address)
    program = shell("--listen", text, "--connect", text)
    fd, client = program.socket(SOCK_DGRAM), program.socket(SOCK_DGRAM)
    assert program.share(fd) == program.bind(fd, address) == program.share(fd) == 0
    outsider.sendto(b"from outside", address)
    assert program.connect(client, address) == 0 and program.write(client) == 1
    assert program.hear(fd) == "x"
    assert program.sendto(fd, outsider.getsockname()) == -EACCES

    with socket.socket(type=SOCK_DGRAM) as heir:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            heir.setsockopt(socket.SOL_SOCKET, option, 1)
        with pytest.raises(OSError, match=f"Errno {EADDRINUSE}"):
            heir.bind(address)
        assert program.close(fd) == 0
        heir.bind(address)
        assert program.write(client) == -EACCES
        assert is_untouched(heir)


@pytest.mark.parametrize(
    ("listen", "connect", "has_udp"),
    [
        ("0.0.0.0:80", "127.0.0.1:5432", False),
        ("127.0.0.1:80", "10.0.0.0/8:5432", False),
        ("localhost:80", "0.0.0.0/0:80", True),
        ("[::1]:80", "[::]/0:80", True),
    ],
)
def test_tcp_grants_give_udp_sockets_only_if_both_hold_loopback(shell, listen, connect, has_udp):
    result = shell("--listen", listen, "--connect", connect).socket(SOCK_DGRAM)
    assert result >= 0 if has_udp else result == -EACCES


def test_udp_under_tcp_grants_holds_only_a_few_ports_and_only_on_loopback(shell, serve):
    outsider = serve(SOCK_DGRAM)
    address = ("127.0.0.77", outsider.getsockname()[1])
    text = "{}:{}".format(*address)
    program = shell("--listen", text, "--connect", text, "--max-descriptors=2000")
    server, client = program.socket(SOCK_DGRAM), program.socket(SOCK_DGRAM)
    assert program.bind(client, ("0.0.0.0", 0)) == -EACCES
    assert program.bind(program.socket(SOCK_DGRAM, AF_INET6), ("::", 0)) == -EACCES
    assert program.sendto(client, outsider.getsockname()) == -EACCES and program.port(client) == 0
    assert program.bind(server, address) == 0 and program.sendto(client, address) == 1
    serve(SOCK_DGRAM, "127.0.0.78", program.port(client))  # which a socket at 0.0.0.0 would hold

    results = [program.bind(program.socket(SOCK_DGRAM), (address[0], 0)) for _ in range(1023)]
    assert results == [0] * 1022 + [-EADDRINUSE]
    assert program.close(client) == 0
    assert program.sendto(program.socket(SOCK_DGRAM), address) == 1


def test_a_denied_address_is_explained_with_an_option_that_allows_it(shell, serve):
    tcp, udp = serve(SOCK_STREAM), serve(SOCK_DGRAM)

    def attempt(*options):
        program = shell("--explain", "--listen=127.0.0.9:0/udp", *options)
        results = [
            program.reach(tcp.getsockname()),
            program.reach(tcp.getsockname()),
            program.connect(program.socket(SOCK_DGRAM), udp.getsockname()),
            program.bind(program.socket(SOCK_STREAM), ("127.0.0.1", 0)),
        ]
        return results, program.end().splitlines()

    results, lines = attempt()
    assert results == [-EACCES] * 4 and len(lines) == 3
    assert attempt(*(word for line in lines for word in line.split()[-2:])) == ([0] * 4, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a port is missing"),
        ("db.example", "a port is missing"),
        ("[::1]", "a port is missing"),
        ("db.example:", "a port is a number"),
        ("db.example:http", "a port is a number"),
        ("db.example:9-8", "a rising range"),
        ("db.example:-8", "a port is a number"),
        ("db.example:1-65536", "a port is a number"),
        ("db.example:1/sctp", "/tcp or /udp"),
        (":80", "not a name"),
        ("::1:80", "not a name"),
        ("*.example:80", "not a name"),
        ("a..example:80", "not a name"),
        ("127.1:80", "not a name"),
        ("0x7f000001:80", "not a name"),
        ("127.0.0.256:80", "not a name"),
        ("db.example/8:80", "not a name"),
        ("http://db.example:80", "not a name"),
        ("a" * 254 + ":80", "not a name"),
        ("[db.example]:80", "not an IPv6 address"),
        ("127.0.0.0/33:80", "a prefix is"),
        ("127.0.0.0/:80", "a prefix is"),
        ("[::]/129:80", "a prefix is"),
        ("127.0.0.1/8:80", "bits set after its prefix"),
    ],
)
def test_a_bad_grant_says_what_is_wrong(text, message):
    words = [loader.loader(), "--trust", loader.trust(), "--connect", text, "program"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 125 and message in result.stderr
