"""occlum-fs, as its user runs it."""

import base64
import contextlib
import mmap
import os
import pty
import random
import resource
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from tests.loader.images.tool import command, environment, fs
from tests.loader.real.servers import until

KEY = ("--key", "key")
ODD_NAME = b"\x1b[2Jtwo\nlines \xff\xe2\x80\xae\\ \xc3\xa9"


@pytest.fixture(autouse=True)
def here(key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(key, "key")
    fs("create", "empty.img", *KEY)


@pytest.fixture
def tree():
    root = Path("tree")
    (root / "a/b").mkdir(parents=True)
    (root / "a/b/random").write_bytes(random.Random(1).randbytes(1_300_000))
    (root / "nothing").touch(0o400)
    (root / os.fsdecode(ODD_NAME)).write_text("odd")
    (root / ("n" * 255)).write_text("a secret")
    with open(root / "sparse", "wb") as file:
        file.seek(1 << 32)
        file.write(b"middle")
        file.truncate(1 << 33)
    os.link(root / "a/b/random", root / "hard")
    os.symlink("../nowhere", root / "a/link")
    os.mkfifo(root / "fifo")
    os.utime(root / "a/link", ns=(1, 1_234_567_890_123_456_789), follow_symlinks=False)
    (root / "a").chmod(0o1750)
    root.chmod(0o750)
    return root


def describe(root):
    def facts(path):
        status = path.lstat()
        common = (status.st_mode, status.st_mtime_ns, status.st_nlink)
        if not stat.S_ISREG(status.st_mode):
            return (*common[:2], path.is_symlink() and os.readlink(path))
        with open(path, "rb") as file:
            file.seek(status.st_size // 2 if status.st_size > 1 << 30 else 0)
            return (*common, status.st_size, status.st_blocks < 4000, file.read(2 << 20))

    return {path.relative_to(root): facts(path) for path in [root, *root.rglob("*")]}


def test_unpack_gives_back_what_was_packed(tree):
    assert fs("pack", tree, "image", *KEY, sanitized=True) == ""
    assert "image: intact" in fs("check", "image", *KEY, sanitized=True)
    assert fs("unpack", "image", "copy/", *KEY, sanitized=True) == ""
    assert describe(Path("copy")) == describe(tree)
    assert sorted(os.listdir()) == ["copy", "empty.img", "image", "key", "tree"]
    image = Path("image").read_bytes()
    assert b"secret" not in image and b"nnnnnnnn" not in image and len(image) < 16 << 20


def test_list_prints_names_as_text(tree):
    fs("pack", tree, "image", *KEY, "--owner", "12:34")
    lines = [line.split(None, 4) for line in fs("list", "image", *KEY, sanitized=True).splitlines()]
    assert len(lines) == len(describe(tree)) - 1
    assert lines[0][4] == "/\\x1b[2Jtwo\\x0alines \\xff\\xe2\\x80\\xae\\\\ é"
    assert lines[1][0] == "drwxr-x--T"
    assert ["lrwxrwxrwx", "12:34", "10", "2009-02-13T23:31:30Z", "/a/link -> ../nowhere"] in lines


def test_an_image_may_be_made_inside_its_own_tree_and_loses_set_id_bits():
    Path("tree").mkdir()
    Path("tree/program").touch()
    Path("tree/program").chmod(0o6755)
    fs("pack", "tree", "tree/image", *KEY)
    os.mkdir("copy")
    fs("unpack", "tree/image", "copy", *KEY)
    assert os.listdir("copy") == ["program"]
    assert stat.S_IMODE(os.stat("copy/program").st_mode) == 0o755


def test_unpack_follows_no_link(tmp_path):
    Path("outside").mkdir()
    Path("outside/file").write_text("untouched")
    Path("tree").mkdir()
    for name, target in [("directory", tmp_path / "outside"), ("file", "../outside/file")]:
        os.symlink(target, f"tree/{name}")
        os.link(f"tree/{name}", f"tree/{name}-again", follow_symlinks=False)
    before = describe(Path("outside"))
    fs("pack", "tree", "image", *KEY)
    fs("unpack", "image", "copy", *KEY)
    assert describe(Path("copy")) == describe(Path("tree"))
    assert "exists already" in fs("unpack", "image", "copy/directory", *KEY, status=1)
    assert describe(Path("outside")) == before


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "name a command"),
        ("frobnicate", 2, "unknown command"),
        ("pack . --key key", 2, "usage: occlum-fs pack DIR IMAGE"),
        ("list a b c --key key", 2, "too many"),
        ("list empty.img", 2, "list needs --key"),
        ("list empty.img --key", 2, "a value is missing"),
        ("list empty.img --key key --limit 1G", 2, "list takes no --limit"),
        ("list empty.img --password=abab", 2, "unknown option --password"),
        ("create new --key key --limit 5", 2, "from 1M to 16T"),
        ("create new --key key --limit 17T", 2, "from 1M to 16T"),
        ("create new --key key --owner me", 2, "two numbers"),
        ("keygen key", 1, "exists already"),
        ("keygen env:NAME", 1, "writes a file"),
        ("keygen new --encrypt", 1, "needs a passphrase"),
        ("create empty.img --key key", 1, "exists already"),
        ("create missing/new --key key", 1, "No such file"),
        ("create new --key key --anchor key", 1, "key: not an anchor"),
        ("create new --key key --anchor missing/anchor", 1, "No such file"),
        ("create new --key key --anchor env:NAME", 1, "a file or cmd:"),
        ("anchor empty.img --key key --anchor key", 1, "key: not an anchor"),
        ("pack missing new --key key", 1, "No such file"),
        ("pack key new --key key", 1, "Not a directory"),
        ("unpack empty.img . --key key", 1, "not empty"),
        ("unpack empty.img key --key key", 1, "exists already"),
        ("unpack empty.img missing/new --key key", 1, "No such file"),
        ("mount empty.img key --key key", 1, "Not a directory"),
        ("list . --key key", 1, "must be a regular file"),
        ("list key --key key", 1, "not an"),
        ("list empty.img --key empty.img", 1, "too large for a key"),
        ("list empty.img --key .", 1, "Is a directory"),
        ("list empty.img --key env:UNSET", 1, "not set"),
        ("list empty.img --key env:SHORT", 1, "not an image's key"),
        ("list empty.img --key env:SIGNING", 1, "a key for signing"),
        ("list empty.img --key env:OTHER", 1, "wrong"),
        (f"list empty.img --key {'ab' * 32}", 1, "the key itself"),
        (f"list empty.img --key env:{'ab' * 32}", 1, "the key itself"),
        ("list empty.img --key passphrase:abab", 1, "nothing may follow"),
        ("list empty.img --key passphrase:", 1, "needs a passphrase"),
        ("list empty.img --key cmd:", 1, "is empty"),
        ("list empty.img --key cmd:'abab", 1, "inside a quotation"),
        ("list empty.img --key cmd:PIN=abab", 1, "no shell"),
        ("list empty.img --key cmd:./missing", 1, "cannot be run"),
        ("list empty.img --key cmd:false", 1, "exited with status 1"),
        ("list empty.img --key cmd:true", 1, "not an image's key"),
        ("list empty.img --key cmd:yes", 1, "far too much"),
    ],
)
def test_bad_input_gets_a_message_and_changes_nothing(words, status, message):
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    env = {"OTHER": "ab" * 32, "SHORT": "ab" * 16, "SIGNING": "-----BEGIN PRIVATE KEY-----"}
    said = fs(*words.split(), status=status, env=env)
    assert said.startswith("occlum-fs: ") and message in said and "abab" not in said
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_a_failure_leaves_no_output(tree):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    assert "its --limit" in fs("pack", tree, "new", *KEY, "--limit=1M", "--anchor=a", status=1)
    fs("pack", tree, "image", *KEY)
    assert "File too large" in fs("unpack", "image", "new", *KEY, status=1, preexec_fn=small_disk)
    with open("image", "r+b") as image:
        image.seek(700_000)
        image.write(bytes(20_000))
    assert "damaged" in fs("unpack", "image", "new", *KEY, status=1, sanitized=True)
    assert "damaged" in fs("check", "image", *KEY, status=1)
    assert sorted(os.listdir()) == ["empty.img", "image", "key", "tree"]


@pytest.mark.parametrize("words", ["pack tree new", "unpack image new"])
def test_ctrl_c_leaves_no_output(tree, words):
    """A full pipe holds the command at its first line of progress."""
    fs("pack", tree, "image", *KEY)
    reading, writing = os.pipe2(os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, bytes(4096))
    for end in (reading, writing):
        os.set_blocking(end, True)
    with subprocess.Popen(
        command(*words.split(), *KEY, "--progress"),
        stderr=writing,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(writing)
        until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("1 0x2 "))
        process.send_signal(signal.SIGINT)
        with open(reading, "rb") as pipe:
            pipe.read()
    assert process.returncode == -signal.SIGINT
    assert sorted(os.listdir()) == ["empty.img", "image", "key", "tree"]


def test_progress(tree):
    for words in ("pack tree image", "check image", "unpack image copy"):
        assert "%, " in fs(*words.split(), *KEY, "--progress")
    assert fs("check", "image", *KEY, "--quiet") == ""


def test_resize(tree):
    fs("pack", tree, "image", *KEY, "--limit", "8M")
    assert "larger than that" in fs("resize", "image", *KEY, "--limit", "1M", status=1)
    fs("resize", "image", *KEY, "--limit", "1G")
    assert "of 1024 MiB" in fs("check", "image", *KEY)


def test_two_images_cannot_be_given_one_anchor():
    fs("create", "first", *KEY, "--anchor", "anchor")
    assert "in use already" in fs("create", "second", *KEY, "--anchor", "anchor", status=1)
    assert "not rolled back" in fs("check", "first", *KEY, "--anchor", "anchor")
    fs("check", "empty.img", *KEY, "--anchor", "anchor", status=1)


def test_the_forms_of_a_key():
    fs("keygen", "new")
    assert stat.S_IMODE(os.stat("new").st_mode) == 0o600
    assert Path("new").read_text() != Path("key").read_text()
    raw = bytes.fromhex(Path("key").read_text())
    Path("a \\ \"name'").write_bytes(raw)
    env = {"TEXT": base64.b64encode(raw).decode()}
    for source in ("file:key", "env:TEXT", r"""cmd: cat a\ '\'" \"name'" """):
        fs("check", "empty.img", "--key", source, env=env, sanitized=True)


def test_rekey_to_an_encrypted_key_and_on_to_a_passphrase():
    Path("words").write_text("first\r\nignored\n")
    fs("keygen", "locked", "--encrypt", env={"OCCLUM_KEY_PASSPHRASE_FILE": "words"})
    first, second = ({"OCCLUM_KEY_PASSPHRASE": text} for text in ("first", "second"))
    fs("rekey", "empty.img", *KEY, "--new-key", "locked", env=first)
    assert "wrong" in fs("check", "empty.img", *KEY, status=1)
    assert "wrong passphrase" in fs("check", "empty.img", "--key=locked", env=second, status=1)
    both = first | {"OCCLUM_NEW_PASSPHRASE": "second"}
    fs("rekey", "empty.img", "--key=locked", "--new-key=passphrase:", env=both)
    fs("check", "empty.img", "--key=passphrase:", env=second)


@pytest.mark.parametrize(("again", "status"), [(b"typed", 0), (b"other", 1)])
def test_a_prompt_for_a_new_passphrase_asks_twice(again, status):
    terminal, device = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], device)
    words = command("keygen", "locked", "--encrypt")
    with subprocess.Popen(words, env=environment(), start_new_session=True, **streams) as process:
        shown = b""
        for question, answer in [(b"Passphrase for locked: ", b"typed"), (b"Again: ", again)]:
            while not shown.endswith(question):
                shown += os.read(terminal, 100)
            os.write(terminal, answer + b"\n")
    os.close(terminal), os.close(device)
    assert (process.returncode, os.path.exists("locked")) == (status, not status)
    assert b"typed" not in shown


@contextlib.contextmanager
def mounted(*options):
    os.makedirs("mounted", exist_ok=True)
    words = command("mount", "empty.img", "mounted", *KEY, *options, sanitized=True)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "mounted at mounted" in process.stderr.readline()
            yield process
        finally:
            process.terminate()
            if process.wait() < 0:
                subprocess.run(["fusermount3", "-u", "-z", "mounted"], check=True)


@pytest.mark.slow  # it needs /dev/fuse, which a container may lack
def test_mount(tree):
    with mounted() as process:
        subprocess.run(["cp", "-a", tree, "mounted/tree"], check=True)
        assert describe(Path("mounted/tree")) == describe(tree)
        assert "in use" in fs("list", "empty.img", *KEY, status=1)
        with open("mounted/new", "w+b", buffering=0) as file, open("mounted/gone", "w+b") as gone:
            os.unlink("mounted/gone")
            assert os.pwrite(gone.fileno(), b"open", 0) == os.fstat(gone.fileno()).st_size
            file.truncate(6)
            with mmap.mmap(file.fileno(), 6) as mapping:
                mapping[:] = b"stored"
        Path("mounted/old").write_text("a longer text")
        Path("mounted/old").write_text("short")
        assert Path("mounted/old").read_text() == "short"
        os.rename("mounted/new", "mounted/old")
    assert process.returncode == 0 and not os.path.ismount("mounted")
    fs("check", "empty.img", *KEY)
    fs("unpack", "empty.img", "copy", *KEY)
    assert describe(Path("copy/tree")) == describe(tree)
    with mounted("--read-only") as process, pytest.raises(OSError, match="Read-only"):
        assert Path("mounted/old").read_text() == "stored"
        os.unlink("mounted/old")
    assert process.returncode == 0


@pytest.mark.slow
def test_what_was_synced_through_a_mount_survives_a_kill():
    with mounted() as process:
        with open("mounted/file", "wb", buffering=0) as file:
            file.write(b"synced")
            os.fsync(file.fileno())
        process.kill()
    fs("unpack", "empty.img", "copy", *KEY)
    assert Path("copy/file").read_text() == "synced"
