"""The Helm chart, without Kubernetes: each pod's program runs on a loopback address of its own."""

import asyncio
import json
import random
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import NamedTuple

import httpx
import pytest
import yaml

from rankband import Client, event
from rankband.tls import client_context
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.cluster.config import load_config
from rankband_cli.local import programs
from rankband_cli.local.child import Child

from support.certificates import issue_certificate
from support.harness import ROOT, TOOLS, eventually
from support.servers import PASSWORD

PAGE = (ROOT / "docs/kubernetes.md").read_text()
EXAMPLE = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
# The keys of the Secret that the page makes.
SECRET = dict.fromkeys(re.findall(r"--from-literal=([\w-]+)=", PAGE), PASSWORD)
EVERYTHING = {
    "tls": {"plainText": True},
    "authorities": "private",
    "serviceAccount": "games",
    "archive": {"claim": "frozen"},
    "readOnlyRouters": {"replicas": 1, "workers": 2},
    "nodes": {"zones": ["a", "b"], "replicas": 1},
}


def helm(command, **changes):
    arguments = [TOOLS / "bin/helm", *command.split(), ROOT / "chart", "-ngames", "--values=-"]
    values = json.dumps(EXAMPLE | changes)
    return subprocess.run(arguments, input=values, capture_output=True, text=True)


def rendered(**changes):
    done = helm("template rankband", **changes)
    assert not done.stderr
    return list(yaml.safe_load_all(done.stdout))


class Pod(NamedTuple):
    name: str
    # In DNS, if it is there.
    host: str
    labels: dict
    spec: dict

    @property
    def container(self):
        return self.spec["containers"][0]

    @property
    def role(self):
        return self.labels["app.kubernetes.io/component"]

    def environment(self):
        """As the kubelet makes it."""
        env = {}
        for one in self.container["env"]:
            source = one.get("valueFrom", {})
            if "secretKeyRef" in source:
                env[one["name"]] = SECRET[source["secretKeyRef"]["key"]]
            else:
                env[one["name"]] = self.name if source else expanded(one["value"], env)
        return env


def expanded(text, env):
    return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)


def pods_of(objects):
    for one in objects:
        if template := one["spec"].get("template"):
            for number in range(one["spec"]["replicas"]):
                name = f"{one['metadata']['name']}-{number}"
                host = f"{name}.{one['spec'].get('serviceName', 'none')}.games.svc"
                yield Pod(name, host, template["metadata"]["labels"], template["spec"])


@pytest.mark.parametrize("changes", [{}, EVERYTHING], ids=["example", "everything"])
def test_the_chart_is_clean_and_its_names_fit_together(changes):
    assert (done := helm("lint --strict", **changes)).returncode == 0, done.stdout
    objects = rendered(**changes)
    pods, names = list(pods_of(objects)), {(o["kind"], o["metadata"]["name"]) for o in objects}
    for one in objects:
        selector = one["spec"]["selector"].get("matchLabels", one["spec"]["selector"])
        assert len({pod.role for pod in pods if selector.items() <= pod.labels.items()}) == 1
        assert one["kind"] != "StatefulSet" or ("Service", one["spec"]["serviceName"]) in names
    covered = re.search(r"```text\n(.*?)```", PAGE, re.S)[1].split()
    for pod in pods:
        assert ("PodDisruptionBudget", f"rankband-{pod.role}") in names
        mounts = {one["name"] for one in pod.container.get("volumeMounts", ())}
        assert mounts == {one["name"] for one in pod.spec.get("volumes", ())}
        if pod.role in ("router", "node"):
            assert any(fnmatchcase(pod.host, name) for name in covered)
        if pod.role != "node":
            env = {k: v for k, v in pod.environment().items() if not re.search("TLS__|__CA", k)}
            config = load_config(None, env)
            listed = {(node.address, node.zone) for node in config.index.nodes}
            nodes = [one for one in pods if one.role == "node"]
            assert listed == {(f"{n.host}:6379", n.labels.get("rankband/zone")) for n in nodes}
            assert bool(config.admin_key) == (pod.role == "router")
            assert pod.role != "router" or config.listen.advertise == f"{pod.host}:7420"


def test_the_chart_has_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((ROOT / "chart/Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"tls": {}}, "set either tls.secret or tls.plainText"),
        ({"secret": ""}, "secret is required"),
        ({"archive": {}}, "set either archive.url or archive.claim"),
        ({"ledger": {}}, "ledger.servers is required"),
        ({"routers": {"replica": 3}}, "replica"),
    ],
)
def test_nothing_is_rendered_from_values_that_are_wrong(changes, complaint):
    done = helm("template rankband", **changes)
    assert (done.stdout, complaint in done.stderr) == ("", True), done.stderr


@pytest.mark.parametrize("tls", [{"secret": "rankband-tls"}, {"plainText": True}], ids=" ".join)
@pytest.mark.long
async def test_the_roles_run_on_what_the_chart_renders(servers, tmp_path, tls):
    zookeeper, node_program = await servers.shared("zookeeper"), await programs.find_node_program()
    cli = node_program.with_name(node_program.name.replace("server", "cli"))
    async with servers.empty_database(await servers.shared("postgres")) as url:
        changes = EVERYTHING | {"tls": tls, "readOnlyRouters": {"replicas": 1}}
        changes |= {"ledger": {"servers": [url]}, "zookeeper": {"hosts": [zookeeper.address]}}
        pods = list(pods_of(rendered(**changes, drainSeconds=0, coordinators={"replicas": 1})))
        subnet = f"127.{random.randint(1, 250)}.{random.randint(1, 250)}"
        ips = {pod.host: f"{subnet}.{number}" for number, pod in enumerate(pods, 1)}
        pem = issue_certificate(tmp_path / "tls", *ips.values())
        for name, source in {"tls.crt": "certificate", "tls.key": "key", "ca.crt": "ca"}.items():
            shutil.copy(pem[source], tmp_path / "tls" / name)

        def local(pod, text):
            """Only where things are differs."""
            for mount in pod.container.get("volumeMounts", ()):
                if text.startswith(mount["mountPath"]):
                    return text.replace(mount["mountPath"], str(tmp_path / mount["name"]))
            for host, ip in (ips | {"0.0.0.0": ips[pod.host]}).items():
                text = text.replace(host, ip)
            return text

        async def passes(pod, probe):
            ip, ports = (
                ips[pod.host],
                {p["name"]: p["containerPort"] for p in pod.container["ports"]},
            )
            if get := probe.get("httpGet"):
                url = f"{get['scheme'].lower()}://{ip}:{ports[get['port']]}{get['path']}"
                return (await http.get(url)).is_success
            if "tcpSocket" in probe:
                _, writer = await asyncio.open_connection(ip, ports[probe["tcpSocket"]["port"]])
                writer.close()
                return True
            command, env = [cli, "-h", ip, *probe["exec"]["command"][1:]], pod.environment()
            return await asyncio.to_thread(subprocess.check_output, command, env=env) == b"PONG\n"

        async def all_probes_pass():
            for child in children:
                child.check_running()
            try:
                probes = [
                    (p, v) for p in pods for k, v in p.container.items() if k.endswith("Probe")
                ]
                return all([await passes(*probe) for probe in probes])
            except OSError, httpx.TransportError:
                return False

        def play():
            def client(role):
                hosts = [f"{ips[pod.host]}:7420" for pod in pods if pod.role == role]
                return Client(hosts, PASSWORD, ca_file=pem["ca"] if "secret" in tls else None)

            with client("router") as writer, client("read-only") as reader:
                rules = admin.Leaderboard(id="wins", partitions=8)
                writer.call(admin.CreateLeaderboardRequest(leaderboard=rules))
                events = [event(f"p{n}", n, match="m") for n in range(1, 51)]
                writer.call(pb.SubmitScoresRequest(leaderboard="wins", events=events))
                top = reader.call(pb.GetTopRequest(board=pb.BoardRef(leaderboard="wins")))
                return top.entries[0].player_id, writer.call(admin.GetStatusRequest())

        with ExitStack() as stack:
            children = []
            for pod in pods:
                env = {name: local(pod, value) for name, value in pod.environment().items()}
                program = (
                    [node_program] if pod.role == "node" else [sys.executable, "-mrankband_cli"]
                )
                arguments = [local(pod, expanded(one, env)) for one in pod.container["args"]]
                log = tmp_path / f"{pod.name}.log"
                children.append(Child(pod.name, program + arguments, log, env=env, cwd=tmp_path))
                stack.callback(children[-1].stop)
            async with httpx.AsyncClient(verify=client_context(pem["ca"]), trust_env=False) as http:
                await eventually(all_probes_pass, 90)
            best, status = await asyncio.to_thread(play)
            assert best == "p50"
            joined = {*status.cluster.coordinators, *(one.name for one in status.cluster.routers)}
            assert joined == {pod.name for pod in pods if pod.role != "node"}
            assert [(node.zone, node.up) for node in status.nodes] == [("a", True), ("b", True)]
            assert (tmp_path / "archive/.rankband").exists()
