"""--config, --env and --explain."""

import os
import shutil
import subprocess

import pytest

from tests.support import loader


@pytest.fixture
def profile():
    return "gs"


@pytest.fixture
def load(sandbox):
    """Runs a role from another directory, with the text as its only options."""

    def run(text, *args, before=(), after=(), path=sandbox.folder / "options.toml", **how):
        if isinstance(text, str):
            text = f"trust = '{sandbox.store}'\n{text}".encode()
        path.write_bytes(text)
        words = [loader.loader(sanitized=True), *before, "--config", path, *after]
        return subprocess.run(
            [*words, sandbox.bin / "cases", *args], capture_output=True, text=True, cwd="/", **how
        )

    return run


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_file_reads_alike_however_it_was_saved(sandbox, load, start, line_end):
    shutil.copy(sandbox.store, sandbox.folder / "store")
    text = 'trust = "store" # é\ndir = [\n  "ro:/ro:ro",\n]\n\n[env]\nA = """é\nb"""'
    saved = start + text.encode().replace(b"\n", line_end)
    assert load(saved, "cat", "/ro/text").stdout == "fixed"
    assert load(saved, "print_variable", "A").stdout == "é\nb\n"


def test_relative_paths_start_at_the_file(sandbox, load):
    (folder := sandbox.folder / "a:b").mkdir()
    text = "dir = ['../ro', '../secret:/one:ro']"
    assert load(text, "cat", sandbox.folder / "ro/text", path=folder / "c").stdout == "fixed"
    assert load(text, "cat", "/one", path=folder / "c").stdout == "secret"


def test_relative_paths_from_a_pipe_start_at_the_current_directory(sandbox):
    words = sandbox.command("cat", "/data/text", options=["--config", "/dev/stdin"])
    result = subprocess.run(
        words, input=b"dir = 'ro:/data'", capture_output=True, cwd=sandbox.folder
    )
    assert result.stdout == b"fixed"


def test_the_command_line_wins_and_grants_add_up(sandbox, load):
    text = "env = ['A=file', 'B=file']\nmemory = 65536\ntrace = false\nlisten = []"
    assert "larger than the memory limit" in load(text, "print", "x").stderr
    options = ["--memory=64M", "--env=A=line", f"--trust={sandbox.store}"]
    for place in ("before", "after"):
        for name, value in {"A": "line\n", "B": "file\n"}.items():
            result = load(text, "print_variable", name, **{place: options})
            assert (result.stdout, result.stderr) == (value, "")
    assert "exit_group(0)" in load("trace = true", "print", "x").stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("memory = 64M", ":2: "),
        ("trust = 'again'", ":2: "),
        ("\n\nmax_threads = 1", ":4: unknown key max_threads"),
        ("typo = []", ":2: unknown key typo"),
        ("[limits]\nmemory = '1G'", ":2: unknown key limits"),
        ("config = 'other.toml'", ":2: unknown key config"),
        ('"\\u001b[2J" = 1', ":2: unknown key ?[2J"),
        ("trace = 'false'", ":2: trace must be true or false"),
        ("memory = ['1G']", ":2: memory must be one string or whole number"),
        ("memory = 1.5", ":2: memory must be one"),
        ("memory = '1X'", ":2: a size must be"),
        ("max-threads = -1", ":2: a limit must be a positive number"),
        ("listen = 8080", ":2: listen must be a string or an array of strings"),
        ("dir = [\n['ro']]", ":3: dir must be a string"),
        ("[dir]\nro = '/ro'", ":2: dir must be a string"),
        ("dir = ['ro',\n'absent']", ":3: {}/absent: No such file"),
        ("dir = ''", ":2: : No such file"),
        ("connect = [\n'localhost:1',\n'localhost']", ":4: localhost: a port is missing"),
        ('dir = "/\\u0000/harmless"', ":2: a value cannot hold a NUL"),
        ("[env]\nA = 1\nlisten = ['localhost:1']", ":4: a variable's value must be"),
        ("env = {'A=B' = 'c'}", ":2: a name cannot hold ="),
        (b"\xff\xfe" + "trace = true".encode("utf-16-le"), ":1: "),
        (b"#" * (2**20 + 1), ": it is larger than 1 MiB"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_an_error_names_its_line(sandbox, load, text, message):
    result = load(text, "print", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert f"options.toml{message.format(sandbox.folder)}" in result.stderr
    assert result.stderr.count("\n") == 1


def test_only_config_needs_the_reader(sandbox, tmp_path):
    alone = shutil.copy(loader.loader(), tmp_path)
    assert "++" not in subprocess.check_output(["readelf", "-d", alone], text=True)
    for config, message in [("/dev/null", "g++ and toml++"), ("absent", "absent: No such file")]:
        result = subprocess.run([alone, "--config", config], capture_output=True, text=True)
        assert result.returncode == 125 and message in result.stderr


def test_env_with_no_value_passes_the_hosts(load):
    environment = os.environ | {"A": "x=y", "AB": "unasked", "EMPTY": ""}
    options = ["--env", "A", "--env", "EMPTY", "--env", "ABSENT"]
    for name, value in {"A": "x=y", "AB": "unset", "EMPTY": "", "ABSENT": "unset"}.items():
        result = load("env = 'A=old'", "print_variable", name, after=options, env=environment)
        assert result.stdout == f"{value}\n"


def test_released_abbreviations_keep_their_meaning(sandbox):
    options = ["--e", "A=1", "--c", "127.0.0.1:1", "--con=127.0.0.1:2", "--d", "/usr", "--s", "1M"]
    assert sandbox.run("print_variable", "A", options=options).stdout == b"1\n"


def test_each_denial_is_explained_once_and_only_on_request(sandbox):
    assert sandbox.run("be_denied").stderr == b""
    result = sandbox.run("be_denied", options=["--explain"], sanitized=True)
    path, read_only, network, call = result.stderr.decode().splitlines()
    assert "/srv/?[2Jsite" in path and "--dir" in path
    assert "/ro/text" in read_only and ":ro" in read_only
    assert "--connect" in network
    assert "ptrace is not served" in call


def test_explanations_have_an_end(sandbox):
    lines = sandbox.run("be_denied", "many", options=["--explain"]).stderr.splitlines()
    assert len(lines) == 1001 and b"no more follow" in lines[-1]


def test_a_reader_that_another_user_put_beside_the_loader_is_not_run(tmp_path):
    copy, reader = shutil.copy(loader.loader(), tmp_path), tmp_path / "occlum-load-toml"
    words = [copy, "--config", "/dev/null", "program"]
    shutil.copy("/bin/true", reader)
    if os.geteuid() == 0:
        os.chown(reader, 4242, -1)
    else:  # in a user namespace, root's file is nobody's
        within = ["bwrap", "--unshare-user", "--dev-bind", "/", "/"]
        words = [*within, "--ro-bind", "/bin/true", reader, *words]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 125 and "belongs to another user" in result.stderr
