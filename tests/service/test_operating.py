"""What docs/operating.md tells an operator."""

import os
import re
import subprocess
from pathlib import Path

from tests.service.harness import approved, result

PAGE = (Path(__file__).parents[2] / "docs/operating.md").read_text()


def test_every_metric_to_alert_on_exists(service):
    service.post("/v1/verify", content=approved())
    published = service.get("/metrics").text
    names = set(re.findall(r"`(occlum_\w+)(\{.*?\})?`", PAGE))
    assert len(names) > 5
    for name, labels in names:
        assert f"# TYPE {name} " in published and (not labels or name + labels in published)


def test_the_back_up_of_a_running_node_restores_tokens_and_the_audit_log(start, key, tmp_path):
    node = start("--key", key).ready()
    _, client = node.new_token("verify", "sign")
    result(client.post("/v1/sign", content=approved()))
    places = {"DATA": str(node.data), "NEW": str(tmp_path / "restored")}
    for line in re.findall(r"```sh\n(.*?)```", PAGE, re.S):
        subprocess.run(line, shell=True, check=True, cwd=tmp_path, env=os.environ | places)
    before = node.audit()
    node.stop()

    restored = start("--key", key, "--data-dir", places["NEW"]).ready()
    restored.data = Path(places["NEW"])
    answer = restored.post("/v1/sign", content=approved(), headers=client.headers)
    assert "signature" in result(answer)
    assert restored.audit()[:-1] == before and len(before) == 1
