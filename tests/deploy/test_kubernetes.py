import base64
import json
import re
import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from fedrs.launch import manifests
from fedrs_common import addresses
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import Party, Role
from tests.support.containers import Container, Host
from tests.support.processes import wait_until
from tests.support.tools import ROOT, output, tool

OVERLAYS = ROOT / "deploy" / "kubernetes" / "overlays"


def rendered(overlay):
    return list(yaml.safe_load_all(output(tool("kubectl"), "kustomize", OVERLAYS / overlay)))


@pytest.fixture
def kubectl(tmp_path):
    """A function that runs kubectl against a real API server on loopback."""
    programs = {name: tool(name) for name in ("etcd", "kube-apiserver", "kubectl")}
    (client, peer, server), token, kit = addresses.free_on_loopback(3), secrets.token_hex(16), tmp_path / "tls"
    Authority.create().issue(Party(Role.COORDINATOR), kit, server).save()
    (tmp_path / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    etcd = {"data-dir": tmp_path / "etcd", "listen-peer-urls": f"http://{peer}", "unsafe-no-fsync": "true"}
    etcd |= dict.fromkeys(["listen-client-urls", "advertise-client-urls"], f"http://{client}")
    api = {
        "etcd-servers": f"http://{client}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": addresses.split(server)[1],
        "tls-cert-file": kit / "cert.pem",
        "service-account-key-file": kit / "cert.pem",
        "token-auth-file": tmp_path / "tokens",
        "service-account-issuer": "test",
        "service-cluster-ip-range": "10.96.0.0/24",
        "disable-admission-plugins": "ServiceAccount",  # No controller runs here to make the default account.
    }
    keys = ["tls-private-key-file", "service-account-signing-key-file"]
    api |= dict.fromkeys(keys, kit / "key.pem")
    access = [f"--server=https://{server}", f"--token={token}", f"--certificate-authority={kit / 'ca.pem'}"]
    access += ["--kubeconfig=/dev/null", f"--cache-dir={tmp_path / 'cache'}", "--warnings-as-errors"]

    def run(*arguments, objects=()):
        command, text = [programs["kubectl"], *access, *arguments], yaml.safe_dump_all(objects)
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)

    with ExitStack() as stack:
        for name, flags in (("etcd", etcd), ("kube-apiserver", api)):
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            command = [programs[name], *(f"--{flag}={value}" for flag, value in flags.items())]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
        wait_until(lambda: process.poll() is not None or run("get", "--raw=/readyz").returncode == 0, "the API server")
        assert process.poll() is None, (tmp_path / "kube-apiserver.log").read_text()
        yield run


def first_pod(stateful_set):
    """The pod that its controller would make. Pod security is enforced on pods alone."""
    spec, name = stateful_set["spec"]["template"]["spec"], stateful_set["metadata"]["name"]
    claims = [claim["metadata"]["name"] for claim in stateful_set["spec"].get("volumeClaimTemplates", [])]
    volumes = spec["volumes"] + [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    metadata = {"name": f"{name}-0", "namespace": "fedrs"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {**spec, "volumes": volumes}}


def test_every_overlay_is_accepted_at_the_restricted_level(kubectl, init):
    apply = ("apply", "--server-side", "--namespace=fedrs", "--filename=-")
    for overlay in sorted(OVERLAYS.iterdir()):
        objects = rendered(overlay.name)
        pods = [first_pod(each) for each in objects if each["kind"] == "StatefulSet"]
        assert len(pods) == 3
        for done in (kubectl(*apply, objects=objects), kubectl(*apply, "--dry-run=server", objects=pods)):
            assert done.returncode == 0, done.stderr
        # A claim template cannot be changed, so the next overlay starts afresh.
        assert kubectl("delete", "statefulsets", "--all", "--namespace=fedrs", "--wait=false").returncode == 0

    done = kubectl(
        *apply,
        objects=[
            manifests.of_federation(
                init("--preset=fedrs-bench", "--set=stations.count=135", "--set=stations.partition=iid")
                / "federation.toml"
            )
        ],
    )
    assert done.stdout.count("serverside-applied") == 4, done.stderr
    del pods[0]["spec"]["securityContext"]
    assert 'violates PodSecurity "restricted' in kubectl(*apply, objects=pods[:1]).stderr


def containers(stateful_set, objects):
    """Do what the controller and the kubelet would."""
    pod, name = first_pod(stateful_set)["spec"], stateful_set["metadata"]["name"]
    (container,), volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
    data = {(each["kind"], each["metadata"]["name"]): each.get("data") for each in objects}

    def files(volume):
        if "secret" in volume:
            return {key: base64.b64decode(text) for key, text in data["Secret", volume["secret"]["secretName"]].items()}
        named = data["ConfigMap", volume["configMap"]["name"]] if "configMap" in volume else {}
        return {key: text.encode() for key, text in named.items()}

    for ordinal in range(stateful_set["spec"].get("replicas", 1)):
        fields = {"metadata.name": f"{name}-{ordinal}", "metadata.labels['apps.kubernetes.io/pod-index']": str(ordinal)}
        environment, mounts = {}, {}
        for variable in container["env"]:
            source = variable.get("valueFrom", {})
            # A request for CPU is rounded up to whole cores.
            environment[variable["name"]] = (
                fields[source["fieldRef"]["fieldPath"]] if "fieldRef" in source else variable.get("value", "1")
            )
        for mount in container["volumeMounts"]:
            held = files(volumes[mount["name"]])
            if part := mount.get("subPath") or mount.get("subPathExpr"):
                mounts[mount["mountPath"]] = held[re.sub(r"\$\((\w+)\)", r"{\1}", part).format(**environment)]
            else:
                mounts |= {mount["mountPath"]: None} | {f"{mount['mountPath']}/{key}": held[key] for key in held}
        probes = [probe["exec"]["command"] for key, probe in container.items() if key.endswith("Probe")]
        yield Container(fields["metadata.name"], container["command"], environment, mounts, probes)


def test_the_federation_of_the_manifests_finishes_and_stays(init, processes, tmp_path):
    home, objects = init(), rendered("three-stations")
    objects += json.loads(processes.start("fedrs", "kit", "kubernetes", cwd=home).succeeds())["items"]
    services = [each for each in objects if each["kind"] == "Service"]
    dialled = {f"{s['metadata']['name']}:{port['port']}" for s in services for port in s["spec"].get("ports", [])}
    host = Host(tmp_path / "pods", processes, dialled)
    pods = {pod.name: pod for each in objects if each["kind"] == "StatefulSet" for pod in containers(each, objects)}
    assert sorted(pods) == ["coordinator-0", "data-server-0", "station-0", "station-1", "station-2"]
    coordinator = pods["coordinator-0"]
    assert host.start(coordinator, coordinator.probes[0]).wait() == 1

    running = {name: host.start(pod) for name, pod in pods.items()}
    for process in running.values():
        process.says("The run is over")
    summary = host.root(coordinator) / "state" / "run" / "summary.json"
    assert [json.loads(summary.read_text())[key] for key in ("outcome", "rounds")] == ["finished", 2]
    for name, pod in pods.items():
        own = home / "kits" / (name if name.startswith("station") else name.removesuffix("-0")) / "key.pem"
        readable = [file.read_bytes() for file in host.root(pod).rglob("*") if file.is_file()]
        assert [content for content in readable if b"PRIVATE KEY" in content] == [own.read_bytes()]
        for probe in pod.probes:
            host.start(pod, probe).succeeds()

    running["coordinator-0"].kill()
    running["coordinator-0"] = host.start(coordinator)
    running["coordinator-0"].says("The run is over after round 2: finished")
    host.start(coordinator, coordinator.probes[0]).succeeds()
    for process in running.values():
        assert process.alive
        assert all(json.loads(line)["level"] != "error" for line in process.output.splitlines())
