"""No release runs a policy 2 program or takes it for anything else, and each says why."""

import hashlib
import json
import shutil

import pytest

from tests.release import service
from tests.release.compare import assert_kept
from tests.release.test_hosts import pkg_config
from tests.release.test_service import remote, revision

ERR_POLICY = 39
RUST = """
use occlum_loader::{Sodium, Trust, TrustEntry};

fn main() {
    let (sodium, mut entries) = (Sodium::new().unwrap(), [TrustEntry::EMPTY; 4]);
    let store = std::fs::read("release.pub").unwrap();
    let trust = Trust::parse(&sodium, &store, &mut entries).unwrap();
    for name in ["first.signed", "second.signed"] {
        let file = std::fs::read(name).unwrap();
        println!("{}", trust.check(&sodium, &file).err().map_or(0, |error| error.status));
    }
}
"""


@pytest.fixture(scope="module")
def made(new, stored, tmp_path_factory):
    """The release's files, and main's build of one program under each policy."""
    folder = shutil.copytree(stored, tmp_path_factory.mktemp("policies") / "work")
    for number, name in enumerate(("first", "second"), 1):
        new.run("occlum-cc", f"--policy={number}", "-O2", "hello.c", "-o", name, cwd=folder)
        new.run("occlum-verify", name, "--sign=release.key", "-o", f"{name}.signed", cwd=folder)
    shutil.copy(folder / "both.trust", folder / "second.trust")
    new.run("occlum-key", "revoke", "second.trust", "--below-policy=2", cwd=folder)
    return folder


def test_the_released_loader_runs_only_policy_1(old, new, made):
    load = ["occlum-load", "--trust=release.pub"]
    assert "Hello" in old.run(*load, "first.signed", cwd=made).stdout
    assert "policy" in old.run(*load, "second.signed", status=126, cwd=made).stderr
    assert "Hello" in new.run(*load, "second.signed", cwd=made).stdout


@pytest.mark.parametrize("library", ["old", "new"])
def test_a_host_of_the_released_hook_admits_only_policy_1(old, new, made, tmp_path, library):
    flags = [*pkg_config(old, "--cflags"), *pkg_config({"old": old, "new": new}[library], "--libs")]
    new.run("gcc", made / "hook_host.c", *flags, "-o", tmp_path / "host")
    for name, status in {"first.signed": 0, "second.signed": ERR_POLICY}.items():
        new.run(tmp_path / "host", "release.pub", name, status=status, cwd=made)


@pytest.mark.parametrize("crate", ["old", "new"])
def test_rust_written_for_the_release_admits_only_policy_1(old, new, made, tmp_path, crate):
    path = {"old": old, "new": new}[crate].source / "enclave-loader/rust"
    (tmp_path / "host.rs").write_text(RUST)
    (tmp_path / "Cargo.toml").write_text(f"""
        package = {{ name = "host", version = "0.0.0", edition = "2021" }}
        dependencies.occlum-loader = {{ path = "{path}", features = ["sodium"] }}
        bin = [{{ name = "host", path = "host.rs" }}]
        [workspace]
    """)
    command = ["cargo", "run", "--offline", "--manifest-path", tmp_path / "Cargo.toml"]
    done = new.run(*command, cwd=made, env={"CARGO_TARGET_DIR": tmp_path / "target"})
    assert done.stdout.split() == ["0", str(ERR_POLICY)]


def test_the_released_command_neither_signs_nor_trusts_nor_attaches_it(old, new, made, tmp_path):
    new.run("occlum-verify", "second", "--sign=release.key", "--detached", cwd=made)
    for words in (
        ["second", "--sign=release.key", "-o", tmp_path / "out"],
        ["second", "--attach=second.sig", "--trust=release.pub", "-o", tmp_path / "out"],
        ["second.signed", "--check-signature", "--trust=release.pub"],
    ):
        assert "policy" in old.run("occlum-verify", *words, status=1, cwd=made).stdout
    assert not (tmp_path / "out").exists()


def test_the_released_loader_runs_nothing_with_a_store_that_demands_policy_2(old, new, made):
    load = ["occlum-load", "--trust=second.trust"]
    for name, status in {"first.signed": 126, "second.signed": 0}.items():
        assert "unknown keyword" in old.run(*load, name, status=125, cwd=made).stderr
        new.run(*load, name, status=status, cwd=made)


def test_a_client_and_a_service_of_different_ages(old, new, made, tmp_path):
    """The release's service rejects the file and caches that. Main then takes over its store."""
    work = shutil.copytree(made, tmp_path / "work")
    data = (work / "second").read_bytes()
    known = f"/v1/results/{hashlib.sha256(data).hexdigest()}"

    def error(version, client, options):
        [only] = remote(version, client, work, options, status=2)["errors"]
        return only["message"]

    with service.serving(old, work) as client:
        job = client.post("/v1/jobs", content=data).headers["location"]
        before = service.finished(client, job)["report"]["results"]
        assert "unknown policy version 2" in json.dumps(before)
        assert client.get(known).status_code == 200
        if revision(old) == revision(new):
            remote(new, client, work, "first --sign remote --trust release.pub -o first.remote")
            assert "does not know policy 2" in error(new, client, "second")
    with service.serving(new, work) as client:
        [kept] = client.get(job).json()["report"]["results"]
        assert_kept(before[0], kept)
        assert client.get(known).status_code == 404
        [result] = remote(new, client, work, "second")["results"]
        assert (result["verdict"], result["policy_version"]) == ("approved", 2)
        remote(old, client, work, "first --sign remote --trust release.pub -o first.remote")
        assert "another policy" in error(old, client, "second --sign remote -o never")
        assert not (work / "never").exists()
