"""mock_dns.py LOG COMMAND...: runs the command beside a DNS server on 127.0.0.1, for a network of
its own. It notes each name that is asked. Names have 127.0.0.9, but for two that misbehave."""

import socket
import subprocess
import sys
import threading

RECORD = bytes.fromhex("c00c 0001 0001 00000001 0004 7f000009")


def serve(server, log):
    while True:
        query, client = server.recvfrom(512)
        end = query.index(0, 12)
        name = bytes(c if c >= ord("-") else ord(".") for c in query[13:end]).decode()
        print(name, file=log, flush=True)
        record = RECORD * (query[end + 2] == 1 and name != "failing.example")
        code = 2 if name == "failing.example" else 0
        header = query[:2] + bytes([0x81, 0x80 | code, 0, 1, 0, bool(record), 0, 0, 0, 0])
        if name != "silent.example":
            server.sendto(header + query[12 : end + 5] + record, client)


if __name__ == "__main__":
    with socket.socket(type=socket.SOCK_DGRAM) as server, open(sys.argv[1], "w") as log:
        server.bind(("127.0.0.1", 53))
        threading.Thread(target=serve, args=(server, log), daemon=True).start()
        sys.exit(subprocess.run(sys.argv[2:]).returncode)
