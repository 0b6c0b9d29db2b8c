import asyncio
import json
import os
import re
import subprocess
import sys

import pytest

from rankband.errors import InvalidArgument
from rankband_cli.cluster.config import load_config
from rankband_cli.local.servers import free_port

from support.clusters import cluster
from support.harness import RANKBAND, ROOT, TOOLS, connected, serving
from support.servers import PASSWORD

FILE = """
archive = "frozen"
[ledger]
servers = ["postgresql://rankband:s3cret@db-1:5432,db-2/rankband?sslmode=require"]
[zookeeper]
hosts = ["zk:2181", "[::1]:2181"]
password = "s3cret"
[index]
password = "s3cret"
nodes = [{ name = "a", address = "a:6379" }, { name = "b", address = "b:6379", zone = "west" }]
"""
SECRETS = "RANKBAND_ADMIN_KEY", "POSTGRES_PASSWORD", "ZOOKEEPER_PASSWORD", "NODE_PASSWORD"


def load(tmp_path, text=FILE, **variables):
    (tmp_path / "cluster.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(
        tmp_path / "cluster.toml", {f"RANKBAND_{k}": v for k, v in variables.items()}
    )


def test_variables_win_over_the_file_and_defaults_are_safe(tmp_path):
    config = load(
        tmp_path,
        INDEX__PASSWORD="007",
        INDEX__COPIES="3",
        ZOOKEEPER__HOSTS="[::1]:1,y:2",
        KEY="a client's",
    )
    assert (config.index.password.get_secret_value(), config.index.copies) == ("007", 3)
    assert config.zookeeper.hosts == ["[::1]:1", "y:2"]
    assert config.archive == str(tmp_path / "frozen")
    assert (config.listen.host, config.listen.plain_text) == ("127.0.0.1", False)
    assert load(tmp_path, "\ufeff" + FILE.replace("\n", "\r\n")) == load(tmp_path)


@pytest.mark.parametrize("service", ["ZOOKEEPER", "LEDGER_RW", "INDEX", "TLS__X", "LISTEN"])
def test_the_variables_of_a_kubernetes_service_are_not_settings(tmp_path, service):
    links = {"SERVICE_HOST": "10.0.0.9", "SERVICE_PORT": "2181", "SERVICE_PORT_TCP_CLIENT": "2181"}
    links |= dict.fromkeys(("PORT", "PORT_2181_TCP"), "tcp://10.0.0.9:2181")
    links |= {f"PORT_2181_TCP_{part}": "x" for part in ("PROTO", "PORT", "ADDR")}
    variables = {f"{service}_{name}": value for name, value in links.items()}
    assert load(tmp_path, LISTEN__GRPC_PORT="1", **variables) == load(
        tmp_path, LISTEN__GRPC_PORT="1"
    )


@pytest.mark.parametrize(
    ("text", "variables", "complaint"),
    [
        ("", {}, "index.password is required; set it in the file or as RANKBAND_INDEX__PASSWORD"),
        (FILE + "copys = 2", {}, "index.copys is not a setting"),
        (FILE + "copies = 0", {}, "index.copies: Input should be greater"),
        (FILE + "ca = 'nowhere.pem'", {}, "index.ca is not a file"),
        (FILE + "ca = 'cluster.toml'", {}, "index.ca holds no PEM certificate"),
        (
            FILE.replace('"b:6379"', '"redis://:s3cret@b"'),
            {},
            "index.nodes[1].address must be one HOST",
        ),
        (FILE.replace('"b:6379"', '"a:6379"'), {}, "index has two nodes with the same address"),
        (FILE.replace(":s3cret@", ":s3cret/@"), {}, "ledger.servers[0] must be postgresql://"),
        (FILE.replace(":s3cret@", ":s3@s3cret@"), {}, "ledger.servers[0] must be postgresql://"),
        (FILE.replace('= "s3cret"', "= s3cret"), {}, "not valid TOML: Invalid value (at line 7"),
        (FILE.encode("utf-16"), {}, "is not UTF-8"),
        (FILE, {"LISTEN__GRPC_PORT": "http"}, "listen.grpc_port (from RANKBAND_LISTEN__GRPC_PORT)"),
        (FILE, {"LEDGER__PASWORD": "s3cret"}, "(from RANKBAND_LEDGER__PASWORD) is not a setting"),
        (FILE, {"INDEX__NODES": '[{"name":'}, "index.nodes (from RANKBAND_INDEX__NODES)"),
        (FILE, {"INDEX_PASSWORD": "s3cret"}, "(from RANKBAND_INDEX_PASSWORD) is not a setting"),
        (FILE, {"ZOOKEEPER_PORT": "2181"}, "(from RANKBAND_ZOOKEEPER_PORT) is not a setting"),
        (FILE.replace("sslmode=require", "connect_timeout=s3cret"), {}, "servers[0] needs a whole"),
        (FILE, {"ADMIN_KEY": "s3cret key"}, "admin_key (from RANKBAND_ADMIN_KEY) must be"),
        (FILE, {"TLS__CERTIFICATE": "cluster.toml"}, "tls.key is required"),
        (FILE, {"TLS__CERTIFICATE": "cluster.toml", "TLS__KEY": "cluster.toml"}, "tls needs a PEM"),
    ],
    ids=lambda value: "" if len(value) > 90 else None,
)
def test_a_mistake_is_named_and_no_secret_is_shown(tmp_path, text, variables, complaint):
    with pytest.raises(InvalidArgument, match=re.escape(complaint)) as caught:
        load(tmp_path, text, **variables)
    assert "s3cret" not in str(caught.value)


def test_the_deployment_pages_file_is_accepted_and_its_table_is_complete(tmp_path):
    page = (ROOT / "docs/deployment.md").read_text()
    passwords = dict.fromkeys(("INDEX__PASSWORD", "ZOOKEEPER__PASSWORD"), "x")
    text = re.sub(r"\[tls\].*?\n\n", "", re.search(r"```toml\n(.*?)```", page, re.S)[1], flags=re.S)
    for section, value in load(tmp_path, text, **passwords):
        for key in getattr(type(value), "model_fields", [None]):
            assert (f"`{section}.{key}`" if key else f"`{section}") in page


def compose(**secrets):
    command = [
        TOOLS / "bin/docker-compose",
        "--env-file",
        os.devnull,
        "-f",
        "docker-compose.cluster.yml",
    ]
    command += ["config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=secrets, capture_output=True, text=True)


@pytest.mark.parametrize("missing", SECRETS)
def test_the_compose_file_has_no_secret_built_in(missing):
    done = compose(**{name: "x" for name in SECRETS if name != missing})
    assert done.returncode
    assert f"set {missing} in .env" in done.stderr


@pytest.mark.long
async def test_the_product_runs_on_the_settings_that_the_compose_file_passes(servers, tmp_path):
    done = compose(**dict.fromkeys(SECRETS, PASSWORD))
    assert not done.stderr
    services = json.loads(done.stdout)["services"]
    kinds = sorted(name.split("-")[0] for name in services)
    assert (
        kinds
        == ["coordinator"] * 2 + ["node"] * 4 + ["postgres"] + ["router"] * 2 + ["zookeeper"] * 3
    )
    for service in services.values():
        assert service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        if "build" in service:
            config = load_config(None, service["environment"])
            config.require_safe_listening()
            addresses = [*config.zookeeper.hosts, *(node.address for node in config.index.nodes)]
            assert {address.split(":")[0] for address in addresses} < services.keys()

    # The same again, but for where things are.
    async with cluster(servers, tmp_path, nodes=4) as site:
        environment = services["router-1"]["environment"] | {
            "RANKBAND_ARCHIVE": str(tmp_path / "archive"),
            "RANKBAND_LISTEN__HOST": "127.0.0.1",
            "RANKBAND_LISTEN__GRPC_PORT": str(port := free_port()),
            "RANKBAND_LISTEN__HTTP_PORT": "0",
            "RANKBAND_LISTEN__ADVERTISE": f"127.0.0.1:{port}",
            "RANKBAND_LEDGER__SERVERS": " ".join(site.urls),
            "RANKBAND_ZOOKEEPER__HOSTS": site.zookeeper.address,
        }
        for name, node in site.nodes.items():
            listed = environment["RANKBAND_INDEX__NODES"]
            environment["RANKBAND_INDEX__NODES"] = listed.replace(f"{name}:6379", node.address)
        command = RANKBAND, *services["router-1"]["command"]
        with serving(command=command, env=environment, ports=()) as router:
            async with connected(router.grpc_port, PASSWORD) as api:
                assert (await (await api.create()).submit("a", 1)).results[0].rank == 1
            probe = services["router-1"]["healthcheck"]["test"][-1].replace(
                "7421", str(router.http_port)
            )
            await asyncio.to_thread(subprocess.check_call, [sys.executable, "-c", probe])
