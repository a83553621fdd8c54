"""compose.yaml, as far as it can be checked with no Docker engine."""

from pathlib import Path

import yaml

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "compose.yaml").read_text())["services"]


def mounts(service):
    """Each volume's name, and whether Docker fills it from this service's image."""
    for each in service["volumes"]:
        if isinstance(each, str):
            yield each.partition(":")[0], not each.endswith(":nocopy")
        else:
            yield each["source"], not each.get("volume", {}).get("nocopy")


def test_one_container_fills_each_volume_before_any_other_uses_it():
    users = [(name, *mount) for name, each in SERVICES.items() for mount in mounts(each)]
    for name, volume, _ in users:
        [filler] = [other for other, its, fills in users if its == volume and fills]
        assert SERVICES[filler].get("deploy", {}).get("replicas", 1) == 1
        assert name == filler or filler in SERVICES[name]["depends_on"]


def test_workers_do_not_wait_for_a_readiness_that_needs_them():
    assert "/readyz" in SERVICES["api"]["healthcheck"]["test"][-1]
    assert SERVICES["worker"]["depends_on"]["api"]["condition"] == "service_started"
