"""`rankband serve --host`, on a second loopback address that stands for the network."""

import os
import shutil
import ssl
import subprocess

import httpx
import psutil
import pytest
import trustme

from rankband import Client, event
from rankband.errors import Unavailable

from support.harness import ROOT, Command, serving

HOST, KEY = "127.0.0.2", "a-preset-key"


@pytest.fixture
def pems(tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert(HOST, "localhost")
    files = [tmp_path / name for name in ("ca.pem", "certificate.pem", "key.pem")]
    blobs = authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem
    for blob, file in zip(blobs, files, strict=True):
        blob.write_to_path(file)
    return files


def test_others_use_tls_and_local_commands_still_find_it(pems, tmp_path):
    (ca, certificate, key), folder = pems, tmp_path / "data"
    options = "--host", HOST, "--tls-certificate", certificate, "--tls-key", key, "--nodes", 1
    with serving("--data-dir", folder, *options, env={"RANKBAND_ADMIN_KEY": KEY}) as process:
        Command("")("create", "wins", "--public", "--data-dir", folder)
        address = f"{HOST}:{process.grpc_port}"
        with Client(address, KEY, ca_file=ca) as client:
            assert client.submit("wins", event("ada", 30)).results[0].rank == 1
        with Client(address, KEY, outage_timeout=0) as client, pytest.raises(Unavailable):
            client.top("wins")
        url = f"https://{HOST}:{process.http_port}/v1/boards/wins/top"
        reply = httpx.get(url, verify=ssl.create_default_context(cafile=ca), trust_env=False)
        assert reply.json()["entries"][0]["player_id"] == "ada"
        sockets = psutil.Process(process.pid).net_connections()
        hosts = [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN]
        assert sorted(hosts) == ["127.0.0.1", HOST, HOST]


def test_the_node_example_works_over_tls(pems, tmp_path):
    ca, certificate, key = pems
    Command("")("protos", tmp_path / "proto")
    example = shutil.copytree(ROOT / "examples/node", tmp_path / "examples/node")
    install = "npm", "install", "--no-audit", "--ignore-scripts", "--prefer-offline"
    subprocess.run(install, cwd=example, check=True)
    options = "--data-dir", tmp_path / "data", "--tls-certificate", certificate, "--tls-key", key
    with serving(*options, env={"RANKBAND_ADMIN_KEY": KEY}) as process:
        Command("")("create", "wins", *options[:2])
        address = f"localhost:{process.grpc_port}"
        env = {"RANKBAND_ADDRESS": address, "RANKBAND_KEY": KEY, "RANKBAND_CA_FILE": str(ca)}
        run = {"cwd": example, "env": os.environ | env, "text": True, "timeout": 60}
        assert subprocess.check_output(["node", "client.js"], **run).splitlines() == [
            "recorded: 9007199254740993, rank 1",
            "around: [ 'zoé' ]",
            "top: [ '1 zoé' ]",
        ]


def test_an_unsafe_or_half_given_setup_is_refused_before_anything_is_made(pems, tmp_path):
    _, certificate, key = pems
    for options, message in [
        (["--host", "0.0.0.0"], "keys would travel unencrypted"),
        (["--host", ""], "keys would travel unencrypted"),
        (["--tls-key", key], "go together"),
        (["--tls-certificate", key, "--tls-key", key], "a PEM certificate and its key"),
        (["--tls-certificate", certificate, "--tls-key", key, "--plain-text"], "either"),
    ]:
        done = Command("")("serve", "--data-dir", tmp_path / "data", *options, status=2)
        assert message in done.stderr
    assert not (tmp_path / "data").exists()
