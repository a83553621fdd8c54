"""occlum-load --image, and a host that embeds it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.loader.images.tool import environment, fs
from tests.loader.real.servers import until
from tests.support import loader


class Site:
    """The current directory, with the image data.img and its key."""

    def __init__(self, programs):
        self.bin, self.store = programs("gs2")
        self.mount = ["--image", "data.img:/data", "--image-key", "key"]

    def words(self, options, arguments, program=None, sanitized=False):
        options = ["--trust", self.store, "--dir", f"{self.bin}:/bin:ro", *options]
        words = [loader.loader(sanitized), *options, program or self.bin / "cases", *arguments]
        return list(map(str, words))

    def run(self, *arguments, options=None, status=0, env=None, stdin=subprocess.DEVNULL, **how):
        done = subprocess.run(
            self.words(self.mount if options is None else options, arguments, **how),
            stdin=stdin,
            capture_output=True,
            text=True,
            timeout=600,
            env=environment(**env or {}),
        )
        assert done.returncode == status and "Sanitizer" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    @contextlib.contextmanager
    def ready(self, *arguments, options=None, env=None):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        words = self.words(options or self.mount, arguments)
        with subprocess.Popen(words, env=environment(**env or {}), **pipes) as process:
            try:
                assert process.stdout.read(1), process.stderr.read()
                yield process
            finally:
                process.kill()

    def read(self, name):
        read_only = ["--image", "data.img:/data:ro", "--image-key", "key"]
        return self.run("cat", f"/data/{name}", options=read_only)

    def pack(self, *options, **files):
        os.unlink("data.img")
        os.makedirs("tree", exist_ok=True)
        for name, contents in files.items():
            Path("tree", name).write_bytes(contents)
        fs("pack", "tree", "data.img", "--key", "key", *options)


@pytest.fixture
def site(programs, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(key, "key")
    fs("create", "data.img", "--key", "key")
    return Site(programs)


def test_what_is_written_lasts_and_is_hidden(site):
    for _ in range(2):
        site.run("image_append", "a plain text", sanitized=True)
    assert site.read("log") == "a plain text" * 2
    assert b"plain text" not in Path("data.img").read_bytes()
    assert sorted(os.listdir()) == ["data.img", "key"]


def test_a_read_only_image_stays_as_it_is(site):
    before = Path("data.img").read_bytes()
    read_only = ["--image=data.img:/data:ro", "--image-key=key"]
    assert "Read-only file system" in site.run("image_append", "x", options=read_only, status=99)
    assert Path("data.img").read_bytes() == before


def test_the_first_program_may_be_in_the_image(site):
    os.mkdir("tree")
    for name in ("cases", "untrusted"):
        shutil.copy(site.bin / name, "tree")
    Path("tree/script").write_text("#!/link print\n")
    os.chmod("tree/script", 0o755)
    os.symlink("cases", "tree/link")
    site.pack()
    root = ["--image", "data.img:/", "--image-key", "key"]
    assert site.run("print", "inside", options=root, program="/cases", sanitized=True) == "inside"
    assert site.run(options=root, program="/script") == "/script"
    assert site.run("print", "outside", options=root) == "outside"
    assert "not trusted" in site.run(options=root, program="/untrusted", status=126)
    assert "No such file" in site.run(options=root, program="/missing", status=125)
    assert "No such file" in site.run(options=root, program="cases", status=125)


@pytest.mark.parametrize("how", ["msync", "fsync", "sync", "O_SYNC"])
def test_what_was_synced_survives_a_kill(site, how):
    with site.ready("image_store_and_wait", how):
        pass
    assert site.read("mapped") == "stored"


def test_a_commit_comes_by_itself(site):
    def is_committed():
        time.sleep(0.5)
        shutil.copy("data.img", "copy.img")
        listing = subprocess.run(
            [loader.loader().with_name("occlum-fs"), "list", "copy.img", "--key", "key"],
            capture_output=True,
        )
        return b"/mapped" in listing.stdout

    with site.ready("image_store_and_wait", "time"):
        until(is_committed)
    assert site.read("mapped") == "stored"


def test_all_is_committed_when_a_signal_ends_the_program(site):
    with site.ready("image_store_and_wait", "") as process:
        process.terminate()
        assert process.wait(600) == 128 + signal.SIGTERM
    assert site.read("mapped") == "stored"


def test_the_mapping_of_a_child_that_is_left_behind_is_committed(site):
    site.run("image_leave_a_child")
    assert site.read("mapped") == "stored"


def test_an_image_has_one_writer_or_many_readers(site):
    read_only = ["--image", "data.img:/data:ro", "--image-key", "key"]
    with site.ready("image_store_and_wait", ""):
        for options in (site.mount, read_only):
            assert "data.img: the image is in use" in site.run(options=options, status=125)
        assert "the image is in use" in fs("list", "data.img", "--key", "key", status=1)
    with site.ready("image_meet_damage", options=read_only):
        assert site.run("print", "shared", options=read_only) == "shared"
        assert "the image is in use" in site.run(status=125)


def test_damage_while_it_is_mounted_gives_eio_and_a_message(site):
    site.pack(large=b"x" * (4 << 20))
    with site.ready("image_meet_damage") as process:
        with open("data.img", "r+b") as image:
            image.seek(2 << 20)
            image.write(bytes(16 << 10))
        _, said = process.communicate(timeout=600)
    assert process.returncode == 0, said
    assert said.startswith(b"occlum-load: data.img: ") and b"damaged" in said


def test_a_full_image_gives_enospc_and_loses_nothing(site):
    site.pack("--limit", "4M")
    site.run("image_fill", "")
    assert site.read("log") == "kept"
    assert os.path.getsize("data.img") <= 4 << 20
    fs("check", "data.img", "--key", "key")


def test_stores_that_find_no_room_fail_the_loader(site):
    site.pack("--limit", "4M")
    said = site.run("image_fill", "and the holes", status=125)
    assert "not all that was written could be kept: No space" in said and ".c:" not in said
    assert site.read("log") == "kept"


def test_what_mappings_pin_is_charged_and_given_back(site):
    site.run("image_pin_memory", options=[*site.mount, "--total-memory=64M"], sanitized=True)


@pytest.mark.slow
def test_a_long_allocation_can_be_killed(site):
    with site.ready("image_allocate_for_long") as process:
        until(lambda: os.path.getsize("data.img") > 32 << 20)
        process.terminate()
        assert process.wait(600) == 128 + signal.SIGTERM
    assert os.path.getsize("data.img") < 40 << 30
    os.unlink("data.img")


# ---- Keys and anchors


def test_each_source_of_a_key(site):
    text = Path("key").read_text()
    for source in ("file:key", "env:DATA_KEY", "cmd:cat 'key'"):
        options = ["--image", "data.img:/data", "--image-key", source]
        site.run("image_append", "x", options=options, env={"DATA_KEY": text})
    passphrase = {"OCCLUM_KEY_PASSPHRASE": "open sesame"}
    fs("rekey", "data.img", "--key", "key", "--new-key", "passphrase:", env=passphrase)
    options = ["--image", "data.img:/data", "--image-key", "passphrase:"]
    assert site.run("cat", "/data/log", options=options, env=passphrase) == "xxx"


def test_the_loader_forgets_the_variable_and_writes_no_core(site):
    text = Path("key").read_text().strip()
    options = ["--image", "data.img:/data", "--image-key", "env:DATA_KEY"]
    with site.ready("image_store_and_wait", "", options=options, env={"DATA_KEY": text}) as process:
        assert text not in Path(f"/proc/{process.pid}/environ").read_text()
        limits = Path(f"/proc/{process.pid}/limits").read_text()
    assert int(limits.partition("Max core file size")[2].split()[1]) <= 1


MOUNT = "--image data.img:/data --image-key"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--image data.img:/data", "--image needs --image-key"),
        ("--image-key key", "need an --image"),
        ("--image data.img --image-key key", "needs IMAGE:GUEST"),
        ("--image data.img:data --image-key key", "must start with /"),
        ("--image missing:/data --image-key key", "missing: No such file"),
        ("--image .:/data --image-key key", "must be a regular file"),
        ("--image key:/data --image-key key", "not an"),
        ("--image data.img:/bin --image-key key", "granted twice"),
        (f"{MOUNT} key --image-key key", "one for all, or one for each"),
        (f"{MOUNT} key --image-anchor a --image-anchor b", "for each --image"),
        (f"{MOUNT} key --image-cache 64K", "at least 1M"),
        (f"{MOUNT} missing", "missing: No such file"),
        (f"{MOUNT} env:OTHER", "key"),
        (f"{MOUNT} {'ab' * 32}", "was given the key itself"),
        (f"{MOUNT} key --dir .:/here:ro", "could read the key"),
        (f"{MOUNT} key --dir key:/file:ro", "could read the key"),
        (f"{MOUNT} link --dir /", "could read the key"),
        (f"{MOUNT} env:OTHER --env OTHER", "would give an image's key"),
        (f"{MOUNT} key --env OCCLUM_KEY_PASSPHRASE", "would give an image's key"),
        (f"{MOUNT} env:OTHER --image-anchor new --dir .", "could change the anchor"),
    ],
)
def test_wrong_options_are_refused(site, options, message):
    os.symlink("key", "link")
    said = site.run(options=options.split(), status=125, env={"OTHER": "ab" * 32})
    assert message in said and "abab" not in said


def test_a_key_file_may_not_be_standard_input(site):
    with open("key") as file:
        said = site.run(options=[*MOUNT.split(), "/dev/stdin"], stdin=file, status=125)
    assert "could read the key from a standard stream" in said


def test_paths_in_a_config_file_start_at_its_directory(site):
    os.mkdir("etc")
    fs("keygen", "etc/second.key")
    fs("create", "etc/second.img", "--key", "etc/second.key", "--anchor", "etc/second.anchor")
    Path("etc/job.toml").write_text(
        'image = ["../data.img:/first:ro", "second.img:/data"]\nimage-cache = "2M"\n'
        'image-key = ["../key", "file:second.key"]\nimage-anchor = ["none", "second.anchor"]\n'
    )
    before = Path("etc/second.anchor").read_text()
    site.run("image_append", "x", options=["--config", "etc/job.toml"], sanitized=True)
    assert Path("etc/second.anchor").read_text() != before
    said = site.run(options=["--config", "etc/job.toml", "--image-key", "key"], status=125)
    assert "job.toml:1: etc/second.img: " in said


KEEPER = """case $1 in
get) cat kept 2>/dev/null || true;;
put) test ! -e broken || { echo "no service" >&2; exit 3; }; cat >new && mv new kept;;
esac"""


@pytest.mark.parametrize("anchor", ["kept", "cmd:sh keeper"])
def test_an_anchor_shows_a_rollback(site, anchor):
    Path("keeper").write_text(KEEPER)
    options = [*site.mount, "--image-anchor", anchor]
    site.run("image_append", "first", options=options)
    shutil.copy("data.img", "old.img")
    with site.ready("image_store_and_wait", "fsync", options=options):
        pass
    site.run("image_append", "second", options=options)
    assert "anchor" in site.run(status=125)

    os.rename("old.img", "data.img")
    assert "rolled back" in site.run(options=options, status=125)
    os.unlink("kept")
    assert "anchor" in site.run(options=options, status=125)
    fs("anchor", "data.img", "--key", "key", "--anchor", anchor)
    assert site.run("cat", "/data/log", options=options) == "first"
    fs("anchor", "data.img", "--key", "key")
    site.run("image_append", "third")


def test_an_anchor_that_fails_is_reported_and_causes_no_false_alarm(site):
    Path("keeper").write_text(KEEPER)
    options = [*site.mount, "--image-anchor", "cmd:sh keeper"]
    site.run("image_append", "first", options=options)
    Path("broken").touch()
    said = site.run("image_append", "second", options=options, status=125)
    assert "the anchor command 'sh' exited with status 3: no service" in said
    os.unlink("broken")
    assert site.run("cat", "/data/log", options=options).startswith("first")


def test_a_host_supplies_the_key_and_the_anchor_by_calls(site):
    Path("key").write_bytes(b"\xaa" * 32)
    site.pack()
    library = loader.loader(sanitized=True).with_name("libocclum-fs.a")
    words = ["gcc", "-fsanitize=address,undefined", f"-I{loader.SOURCE}/include", "-o", "host"]
    words += [Path(__file__).with_name("embedding_host.c"), library]
    subprocess.run([*words, "-lsqlite3", "-lsodium", "-pthread"], check=True)
    words = ["./host", site.store, "data.img", site.bin / "cases", "image_append", "x"]
    subprocess.run(words, check=True, timeout=600)
    assert site.read("log") == "xx"


def test_a_build_with_only_libsodium_says_what_it_lacked(site, tmp_path):
    """pkg-config finds nothing. The objects are reused, but for those that need more."""
    loader.loader()
    needs_more = shutil.ignore_patterns("sanitize", "efs*", "fs-tool", "*occlum-*", "occlum_fs.o")
    shutil.copytree(loader.SOURCE / "build", "build", ignore=needs_more)
    env = {"PATH": os.environ["PATH"], "PKG_CONFIG_LIBDIR": "/nonexistent"}
    places = [f"BUILD={tmp_path}/build", f"LIBRARY={tmp_path}/libocclum-loader.a"]
    words = ["make", "-C", loader.SOURCE, "install", *places, f"PREFIX={tmp_path}/usr"]
    commands = subprocess.check_output(words, env=env, text=True)
    assert not re.search("sqlite3|fuse| efs/", commands)
    assert os.listdir("usr/bin") == ["occlum-load"]

    plain = ["usr/bin/occlum-load", *site.words([], ["print", "ran"])[1:]]
    assert subprocess.check_output(plain) == b"ran"
    done = subprocess.run([plain[0], *site.mount, *plain[1:]], capture_output=True, text=True)
    assert done.returncode == 125 and "libsqlite3-dev" in done.stderr
