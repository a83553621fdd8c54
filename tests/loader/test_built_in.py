"""The files that need no grant, and where they and FIFOs, inotify and chown meet the host."""

import errno
import os
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.loader.real import unix
from tests.loader.test_files import compare_outputs, gs_only, output
from tests.support import loader

pytestmark = gs_only


@pytest.fixture(scope="module")
def memory_host(tmp_path_factory):
    """Under the sanitizers, which also find what a job leaves behind."""
    loader.loader(sanitized=True)
    path = tmp_path_factory.mktemp("host") / "memory_host"
    objects = [
        Path("build/sanitize", source.relative_to(loader.SOURCE).with_suffix(".o"))
        for folder in ("runtime", "platform", "core")
        for source in (loader.SOURCE / folder).rglob("*.[cS]")
        if source.parent.name != "encrypted" and source.name != "images.c"
    ]
    flags = ["-fsanitize=address,undefined", "-D_GNU_SOURCE", "-I.", "-Iruntime", "-Iinclude"]
    words = ["gcc", *flags, Path(__file__).with_name("memory_host.c"), *objects]
    subprocess.run([*words, "-lsodium", "-pthread", "-o", path], cwd=loader.SOURCE, check=True)
    return path


@pytest.mark.parametrize(
    ("first", "count"), [(0, 100), pytest.param(1000, 3000, marks=pytest.mark.slow)]
)
def test_random_calls_in_memory_give_what_linux_gives(sandbox, linux, memory_host, first, count):
    arguments = ["random_calls", f"{first},{count}"]
    # bwrap's own root is a tmpfs.
    with open(linux.bin / "cases") as program:
        native = ["bwrap", "--file", str(program.fileno()), "/program"]
        native += ["--chmod", "0700", "/program", "/program", *arguments]
        expected = output(native, pass_fds=[program.fileno()])
    got = output([memory_host, "root", sandbox.store, sandbox.bin / "cases", *arguments])
    compare_outputs(got, expected, count)


@pytest.mark.parametrize("role", ["leave_much_in_memory", "churn_in_threads"])
def test_jobs_of_one_host_share_nothing_and_leave_nothing(sandbox, memory_host, role):
    words = [memory_host, "jobs", sandbox.store, sandbox.bin / "cases", role]
    output(words, cwd=sandbox.folder / "work")


@pytest.mark.parametrize(("option", "fitted"), [("--memory", 31), ("--total-memory", 27)])
def test_files_in_memory_count_towards_the_limits(sandbox, option, fitted):
    result = sandbox.run("exhaust_memory_with_files", options=[option, "32M"])
    assert (result.returncode, result.stdout) == (0, b"%d" % fitted), result.stderr


def test_small_files_in_memory_take_none_of_the_hosts_descriptors(sandbox):
    case = "many_files_in_memory_keep_their_bytes_and_are_listed_once"
    output(["prlimit", "--nofile=64", *sandbox.command(case)])


@pytest.mark.parametrize(
    ("grant", "present", "path", "found"),
    [
        ("/tmp", ["file"], "/tmp/file", "granted"),
        ("/tmp/a/b", ["file"], "/tmp/a/b/file", "granted"),
        ("/proc", ["uptime"], "/proc/uptime", "granted"),
        ("/dev/fd", ["0"], "/dev/fd/0", "granted"),
        ("/dev/stdin/x", ["file"], "/dev/stdin/x/file", "granted"),
        ("/etc:ro", ["passwd"], "/etc/passwd", "granted"),
        ("/etc:ro", [], "/etc/passwd", "root:"),
        ("/etc", [], "/etc/passwd", None),
        ("/", ["tmp/file"], "/tmp/file", "granted"),
        ("/", ["dev/shm/file"], "/dev/shm/file", "granted"),
        ("/", ["proc/meminfo"], "/proc/meminfo", "MemTotal:"),
    ],
)
def test_a_grant_covers_what_is_built_in(sandbox, grant, present, path, found):
    folder = sandbox.folder / "cover"
    folder.mkdir()
    for name in present:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("granted")
    result = sandbox.run("cat", path, options=[f"--dir={folder}:{grant}"])
    assert result.returncode == (0 if found else errno.ENOENT)
    assert result.stdout.decode().startswith(found or "")


def test_one_file_can_be_granted(sandbox):
    one, other = sandbox.folder / "one", sandbox.folder / "other"
    one.write_text("one")
    other.write_text("other")
    options = [f"--dir={one}:/etc/one", f"--dir={other}:/work/other:ro"]
    output(sandbox.command("use_granted_files", options=options))
    status = one.stat()
    assert (one.read_text(), status.st_mode & 0o777, status.st_mtime) == ("changed", 0o640, 5)
    assert other.read_text() == "other"


@pytest.mark.parametrize(
    ("grants", "message"),
    [
        (["work/fifo:/x"], "directory"),
        (["/proc/self/maps:/x"], "exposes the host"),
        (["secret:/"], "Not a directory"),
        (["secret:/x", "work:/x/y"], "Not a directory"),
        (["work:/x/y", "secret:/x"], "Not a directory"),
    ],
)
def test_a_bad_grant_of_one_file_is_refused(sandbox, grants, message):
    options = [f"--dir={os.path.join(sandbox.folder, grant)}" for grant in grants]
    result = sandbox.run("exit_with", 0, options=options)
    assert result.returncode == 125
    assert message in result.stderr.decode()


@pytest.mark.parametrize("relative", [False, True])
def test_proc_names_no_path_and_no_address_of_the_host(sandbox, relative):
    words = sandbox.command("print_all_of_proc")
    if relative:
        words[words.index(str(sandbox.bin / "cases"))] = "./cases"
    with open(sandbox.folder / "secret") as stdin:
        text = output(words, cwd=sandbox.bin, stdin=stdin)
    text = text.replace(f"{sandbox.bin}/cases\0", "")  # cmdline has argv[0]
    assert "/exe /bin/cases\n" in text and "/cwd /work\n" in text and " /ro/text\n" in text
    for secret in (sandbox.folder.name, sandbox.bin.name, "secret", "occlum-load"):
        assert secret not in text
    addresses = re.findall(r"^([0-9a-f]+)-([0-9a-f]+) ", text, re.MULTILINE)
    assert len(addresses) > 4
    assert max(int(end, 16) for _, end in addresses) <= 1 << 32


def test_a_program_outside_the_view_can_start_itself(sandbox):
    shutil.copy(sandbox.bin / "cases", sandbox.folder / "outside")
    output(sandbox.command("start_itself_again", "exec", program=sandbox.folder / "outside"))


def test_a_fifo_reaches_no_process_of_the_host(sandbox):
    with sandbox.start("hold_a_fifo_open") as program:
        assert program.stdout.read(1) == b"!"
        with pytest.raises(OSError, match=os.strerror(errno.ENXIO)):
            os.open(sandbox.folder / "work/queue", os.O_WRONLY | os.O_NONBLOCK)
        with open(sandbox.folder / "work/queue", "r+b", buffering=0) as both:
            both.write(b"outside")
            _, errors = program.communicate(b"!", timeout=600)
            assert both.read(100) == b"outside"
    assert program.returncode == 0, errors


def test_the_hosts_own_fifo_is_never_opened(sandbox):
    reader = os.open(sandbox.folder / "work/fifo", os.O_RDONLY | os.O_NONBLOCK)
    try:
        output(sandbox.command("try_the_hosts_fifo"))
        poller = select.poll()
        poller.register(reader)
        assert poller.poll(0) == []  # a writer that came and went would have left a hang-up
    finally:
        os.close(reader)


def test_chown_changes_no_owner_on_the_host(sandbox):
    output(sandbox.command("give_a_file_away"))
    status = (sandbox.folder / "work/file").stat()
    assert (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


@pytest.mark.parametrize("moved", ["a", "a/b"])
@pytest.mark.parametrize("replaced", [False, True])
def test_inotify_tells_nothing_of_a_directory_that_left_the_view(sandbox, moved, replaced):
    watched = sandbox.folder / "work/a/b"
    watched.mkdir(parents=True)
    with sandbox.start("print_watched_names") as program:
        assert program.stdout.read(1) == b"!"
        (watched / "inside").touch()
        program.stdin.write(b"!")
        assert program.stdout.read(1) == b"!"
        away = (sandbox.folder / "work" / moved).rename(sandbox.folder / "away")
        (away / ("b/outside" if moved == "a" else "outside")).touch()
        if replaced:  # which may well get the same inode number
            shutil.rmtree(away)
            watched.mkdir(parents=True)
        _, names = program.communicate(b"!", timeout=600)
    assert (program.returncode, names) == (0, b"inside ended ")


@pytest.mark.slow
def test_busybox_reads_proc(profile, tmp_path):
    unix.install(tmp_path, "gs2", "dash", "busybox")
    script = "sleep 600 & until pidof sleep; do :; done; ps; free; uptime; df /tmp; top -bn1"
    options = [f"--dir={tmp_path}:/bin:ro", "--env=PATH=/bin", "--memory=64M"]
    text = output(loader.command(tmp_path / "sh", "-ec", script, options=options))
    pid = text.split()[0]
    assert len(re.findall(rf"^ *{pid} .* sleep 600$", text, re.MULTILINE)) == 2  # ps and top
    assert re.search(r"^Mem: +65536 ", text, re.MULTILINE)
    assert re.search(r"^tmpfs +65536 .* /tmp$", text, re.MULTILINE)
    assert "load average: 0.00" in text
