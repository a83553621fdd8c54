"""The routes against their own OpenAPI document, with schemathesis."""

import subprocess
import sys

import pytest

from occlum_verify.api._store.tokens import Tokens
from tests.service.harness import approved, rejected, sha256

# Every check runs, but for one on uploads: whatever bytes and field names they hold are valid.
CONFIG = """
[[operations]]
include-method = "POST"
checks.negative_data_rejection.enabled = false
"""


@pytest.mark.parametrize("examples", [10, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("real", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_routes_keep_to_their_document(service, tmp_path, examples, real):
    """With `real`, paths name a job and a file that exist, so that the answers are not all 404."""
    _, secret = Tokens(service.store).create("schemathesis", ["verify", "sign"])
    client, data = service.client_with(secret), approved()
    job = client.post("/v1/jobs?sign=true", files=[("file", data), ("file", rejected())]).json()
    fixed = f'[parameters]\n"path.id" = "{job["id"]}"\n"path.sha256" = "{sha256(data)}"\n'
    (tmp_path / "schemathesis.toml").write_text((fixed if real else "") + CONFIG)
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {secret}"),
            *("--max-examples", str(examples), "--seed", "1", "--request-timeout", "180"),
            *("--suppress-health-check", "all", "--no-color"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tested: 14" in done.stdout, done.stdout
    assert "status=500" not in service.log
