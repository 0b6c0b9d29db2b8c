"""TLS and passwords on every link, and no secret where it does not belong."""

import asyncio
import logging
import urllib.request
from urllib.parse import quote

import pytest
import redis.asyncio as redis
import trustme
from click.testing import CliRunner
from kazoo.client import KazooClient

from rankband.errors import InvalidArgument, Unavailable
from rankband.tls import client_context
from rankband_cli.cluster.roles import open_ledger
from rankband_cli.main import main

from support.certificates import issue_certificate, node_with, require_tls, zookeeper_with
from support.clusters import ADMIN_KEY, cluster
from support.harness import connected, eventually, refused
from support.servers import PASSWORD, sql, url_of


@pytest.fixture
def pem(tmp_path):
    files = issue_certificate(tmp_path, "127.0.0.1")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    return files | {"other ca": tmp_path / "other.pem"}


async def test_every_link_takes_tls_and_checks_certificates(servers, tmp_path, pem, monkeypatch):
    # With more settings, these are local processes.
    how = {"node": {"more": node_with(pem)}, "zookeeper": {"more": zookeeper_with(pem)}}
    trusting = {"tls": True, "ca": pem["ca"]}

    async with servers.own("postgres", more={"jit": "off"}) as postgres:
        require_tls(postgres.server.log_file.with_name("data"), pem)
        await postgres.restart()

        def ledger(ca):
            return {
                "servers": [f"{url_of(postgres)}?sslmode=verify-full&sslrootcert={quote(str(ca))}"]
            }

        own_tls = {name: pem[name] for name in ("certificate", "key", "ca")}
        async with cluster(
            servers,
            tmp_path,
            how=how,
            tls=own_tls,
            ledger=ledger(pem["ca"]),
            index=trusting,
            zookeeper=trusting,
        ) as site:
            second = await site.add_router()
            await eventually(lambda: len(site.backends.topology.members) == 3)
            board = await (await site.api.create(partitions=16)).fill(200)
            assert (await board.through(second.api).rank("p199")).entry.rank == 1
            assert site.router.peers._channels
            assert not site.router.peers._shunned_until

            url = f"https://127.0.0.1:{second.http_port}/readyz"
            context = client_context(pem["ca"])
            assert (
                await asyncio.to_thread(urllib.request.urlopen, url, context=context)
            ).status == 200
            async with connected(second.grpc_port, ADMIN_KEY) as plain:
                with refused("UNAVAILABLE"):
                    await plain.ListKeys()

            async def command(*options):
                where = "--address", f"127.0.0.1:{second.grpc_port}", "--key", ADMIN_KEY
                arguments = ["rank", board.name, "p199", *where, *map(str, options)]
                return (await asyncio.to_thread(CliRunner().invoke, main, arguments)).output

            assert "200 players" in await command("--ca-file", pem["ca"])
            assert "check the CA file" in await command("--ca-file", pem["other ca"])
            assert "if it serves TLS" in await command()

            wary = {"ca": pem["other ca"]}
            with pytest.raises(Unavailable, match="certificate verify failed"):
                await open_ledger(site.config(ledger=ledger(pem["other ca"])))
            for options in ("sslrootcert=system", "sslmode=require&channel_binding=require"):
                rented = {"servers": [f"{url_of(postgres)}?{options}"]}
                monkeypatch.setenv("SSL_CERT_FILE", str(pem["ca"]))
                await (await open_ledger(site.config(ledger=rented))).close()
                monkeypatch.setenv("SSL_CERT_FILE", str(pem["other ca"]))
                with pytest.raises(Unavailable, match="certificate verify failed"):
                    await open_ledger(site.config(ledger=rented))
            parts = (await site.add_router(index=wary, zookeeper=wary)).router.backends
            assert not parts.topology.connected
            assert all(
                "certificate verify failed" in n.problem for n in parts.nodes.by_name.values()
            )


async def test_no_secret_is_in_logs_status_zookeeper_or_the_ledger(servers, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)

    def with_passwords(site):
        return {
            "servers": [url.replace("@", f":{PASSWORD}@") for url in site.urls],
            "password": None,
        }

    async with cluster(servers, tmp_path, ledger=with_passwords) as site:
        secret = (await site.api.CreateKey(role="ROLE_WRITE")).secret
        board = await (await site.api.create()).fill(5)
        wrong = {"password": "wrong-s3cret"}
        locked_out = await site.add_router(index=wrong, zookeeper=wrong)
        seen = [repr(site.config()), await site.api.GetStatus(), await locked_out.api.GetStatus()]
        assert "node-1 refuses index.user and index.password" in caplog.text
        seen.append(caplog.text)
        for table in ("records", "api_keys", "membership"):
            seen += await sql(site.urls[0], f"SELECT * FROM {table}")

        client = KazooClient(site.zookeeper.address, auth_data=[("digest", f"rankband:{PASSWORD}")])
        client.start()
        for folder in (f"{site.backends.topology.root}/{name}" for name in ("members", "records")):
            seen += [client.get(f"{folder}/{name}")[0] for name in client.get_children(folder)]
        client.stop()
        client.close()

        everything = "\n".join(map(str, seen))
        assert site.table(board).generation in everything
        for hidden in ("s3cret", secret, site.router.peers._metadata[0][1]):
            assert hidden not in everything

        host, port = site.nodes["node-1"].address.split(":")
        async with redis.Redis(host=host, port=int(port)) as stranger:
            with pytest.raises(redis.AuthenticationError):
                await stranger.keys()


async def test_a_cluster_does_not_start_open_or_without_a_key(servers, tmp_path):
    async with cluster(servers, tmp_path) as site:
        for add in (site.add_router, site.add_coordinator):
            with pytest.raises(InvalidArgument, match=r"listen\.plain_text"):
                await add(listen={"host": "0.0.0.0"})
        await sql(site.urls[0], "DELETE FROM api_keys")
        with pytest.raises(InvalidArgument, match="RANKBAND_ADMIN_KEY"):
            await site.add_router(admin_key=None)
