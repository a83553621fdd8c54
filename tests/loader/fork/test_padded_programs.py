"""A signature does not cover padding, so a program can make a signed file as large as it likes."""

import re
import subprocess
from pathlib import Path

from tests.support import loader, toolchain

COPIES, PADDING = 12, 16 << 20

SPAWNER = rf"""
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

int main(int argc, char **argv)
{{
    static char bytes[1 << 20];
    if (argc == 1)
        return pause();
    long size = read(open(argv[1], O_RDONLY), bytes, sizeof bytes), block = 176;
    for (int i = 1; i <= {COPIES}; i++) {{
        int padded = open("/tmp/padded", O_WRONLY | O_CREAT | O_TRUNC, 0777), pid;
        write(padded, bytes, size - block);
        pwrite(padded, bytes + size - block, block, {PADDING} + i);
        if (close(padded) || posix_spawn(&pid, "/tmp/padded", 0, 0, (char *[]){{"", 0}}, 0))
            return 1;
    }}
    write(1, "started\n", 8);
    return read(0, bytes, 1);
}}
"""


def test_a_running_program_does_not_hold_its_files_padding(tmp_path):
    signed = loader.approve(toolchain.compile_c(SPAWNER, tmp_path, flags=["-w"]), tmp_path / "run")
    words = loader.command(signed, "/bin/run", options=["--dir", f"{tmp_path}:/bin:ro"])
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        status = Path(f"/proc/{process.pid}/status").read_text()
    assert int(re.search(r"RssAnon:\s*(\d+)", status)[1]) << 10 < COPIES // 2 * PADDING
    assert process.returncode == 0
