import json
import os
from pathlib import Path

import pytest

from tests.support import images
from tests.support.containers import Container, Host
from tests.support.tools import ROOT, output, tool


@pytest.mark.parametrize("own_images", [False, True])
def test_the_federation_of_the_compose_file_finishes(init, processes, tmp_path, own_images):
    scenes = images.write_folder(tmp_path / "scenes", 10)
    variables = {"FEDRS_FOLDER": str(init(*["--data", scenes, f"--set=data.test_path={scenes}"] * own_images))}
    if own_images:  # No container has the path that the config names.
        variables["FEDRS_IMAGES"] = variables["FEDRS_TEST_IMAGES"] = str(scenes.rename(tmp_path / "moved"))
    command = [tool("docker-compose"), "--file", ROOT / "deploy" / "compose.yaml", "config", "--format", "json"]
    services = json.loads(output(*command, env=os.environ | variables))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}

    listening = {
        f"{name}:{value.rpartition(':')[2]}"
        for name, service in services.items()
        for value in service["environment"].values()
        if value.startswith("0.0.0.0:")
    }
    host, containers = Host(tmp_path / "containers", processes, listening), {}
    for name, service in services.items():
        mounts = {v["target"]: Path(v["source"]) if v["type"] == "bind" else None for v in service["volumes"]}
        containers[name] = Container(name, service["command"], service["environment"], mounts)
    running = [host.start(containers[name]) for name in ("coordinator", "data-server")]
    for process, name, phrase in zip(running, ("coordinator", "data-server"), ("Coordinating", "Serving"), strict=True):
        process.says(phrase)
        host.start(containers[name], services[name]["healthcheck"]["test"][1:]).succeeds()
    running += [host.start(container) for name, container in containers.items() if name.startswith("station")]
    for process in running:
        process.succeeds()
    summary = json.loads((host.root(containers["coordinator"]) / "state" / "run" / "summary.json").read_text())
    assert (summary["outcome"], len(summary["classes"])) == ("finished", 3 if own_images else 8)
