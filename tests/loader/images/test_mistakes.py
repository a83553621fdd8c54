"""What a user can get wrong about keys, anchors and directories, without an error of syntax."""

import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.loader.images.tool import command, environment, fs
from tests.support import loader

KEY = ("--key", "key")


@pytest.fixture(autouse=True)
def here(key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(key, "key")
    fs("create", "image", *KEY)


@pytest.mark.parametrize(
    ("options", "refused"),
    [
        (["--image-anchor", "cmd:work/keeper"], "command's file work/keeper"),
        (["--image-anchor", "cmd:sh 'work/keeper'"], "command's file work/keeper"),
        (["--image-anchor", "cmd:planted"], "command's file work/bin/planted"),
        (["--image-key", "cmd:/bin/sh work/keeper"], "command's file work/keeper"),
        (["--image-anchor", "work/out/anchor"], "anchor work/out/anchor"),
        (["--image-anchor", "round/anchor"], "anchor round/anchor"),
        (["--image-anchor", "safe/dangling"], "anchor safe/dangling"),
        (["--image-anchor", "work/../safe/anchor"], None),
        (["--image-anchor", "cmd:sh safe/keeper"], None),
        (["--image-anchor", "cmd:sh safe/keeper", "--dir", "safe:/safe:ro"], None),
    ],
)
def test_the_program_cannot_choose_what_the_loader_runs_or_writes(programs, options, refused):
    for folder in ("work", "safe"):
        os.mkdir(folder)
        Path(folder, "keeper").touch(0o700)
    os.symlink("../safe", "work/out")
    os.symlink("work/out", "round")
    os.symlink("../work/anchor", "safe/dangling")
    folder, store = programs("gs2")
    words = [loader.loader(), "--trust", store, "--dir", "work:/work", "--image", "image:/data"]
    words += [*options, *([] if "--image-key" in options else ["--image-key", "key"])]
    done = subprocess.run(
        [*words, folder / "cases", "print", "ran"],
        capture_output=True,
        text=True,
        timeout=600,
        env=environment(PATH="/usr/bin:/bin:work/bin"),
    )
    if refused:
        assert done.returncode == 125 and f"could change the {refused} " in done.stderr
    else:
        assert (done.returncode, done.stdout) == (0, "ran"), done.stderr


def test_unpack_leaves_a_private_directory_private():
    os.mkdir("private", 0o700)
    fs("unpack", "image", "private", *KEY)
    assert os.stat("private").st_mode & 0o7777 == 0o700


def test_rekey_refuses_the_key_that_the_image_has():
    assert "same" in fs("rekey", "image", *KEY, "--new-key", "cmd:cat key", status=1)
    only_one = {"OCCLUM_KEY_PASSPHRASE": "old"}
    words = ("rekey", "image", "--key=passphrase:", "--new-key=passphrase:")
    assert "OCCLUM_NEW_PASSPHRASE" in fs(*words, env=only_one, status=1)


def test_an_anchor_command_inherits_neither_key():
    Path("keeper").write_text("env >>seen")
    keys = {"OLD": Path("key").read_text().strip(), "NEW": "ab" * 32}
    fs("rekey", "image", "--key=env:OLD", "--new-key=env:NEW", "--anchor=cmd:sh keeper", env=keys)
    seen = Path("seen").read_text()
    assert "PATH=" in seen and [name for name, key in keys.items() if key in seen] == []


def test_none_is_no_anchor_as_for_the_loader():
    fs("anchor", "image", *KEY, "--anchor", "kept")
    fs("anchor", "image", *KEY, "--anchor", "none")
    fs("resize", "image", *KEY, "--limit", "1G")
    assert not os.path.exists("none")


def test_a_mount_may_not_hide_its_own_anchor():
    os.mkdir("place")
    words = ("mount", "image", "place", "--key=missing", "--anchor=place/anchor")
    assert "would hide the anchor" in fs(*words, status=1)


def test_ctrl_c_ends_a_prompt():
    terminal, device = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], device)
    before = subprocess.check_output(["stty", "-g"], stdin=device)
    words = command("keygen", "locked", "--encrypt")
    with subprocess.Popen(
        words,
        env=environment(),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **streams,
    ) as process:
        try:
            shown = b""
            while not shown.endswith(b"locked: "):
                shown += os.read(terminal, 100)
            os.write(terminal, b"half\x03")
            assert process.wait(10) == -signal.SIGINT
        finally:
            process.kill()
    assert subprocess.check_output(["stty", "-g"], stdin=device) == before
    os.close(terminal), os.close(device)
    assert not os.path.exists("locked")
