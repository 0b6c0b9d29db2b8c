"""Certificates as an operator makes them with openssl, and the servers' settings for them."""

import os
import subprocess


def issue_certificate(folder, *hosts):
    """Its authority is that of a plain `openssl req -x509`, which has no key usage."""
    folder.mkdir(parents=True, exist_ok=True)
    names = ",".join(f"{'IP' if host[0].isdigit() else 'DNS'}:{host}" for host in hosts)
    (folder / "names.txt").write_text(f"subjectAltName={names}\n")
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for command in (
        f"req -x509 {new_key} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"req {new_key} -subj /CN=server -keyout key.pem -out request.pem",
        "x509 -req -in request.pem -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names.txt"
        " -out certificate.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    files = {name: folder / f"{name}.pem" for name in ("ca", "certificate", "key", "both")}
    files["both"].write_bytes(files["key"].read_bytes() + files["certificate"].read_bytes())
    return files


def node_with(pem):
    return {
        "tls-cert-file": pem["certificate"],
        "tls-key-file": pem["key"],
        "tls-auth-clients": "no",
    }


def zookeeper_with(pem):
    return {
        "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
        "ssl.keyStore.location": pem["both"],
        "ssl.clientAuth": "none",
    }


def require_tls(data, pem):
    """Of the PostgreSQL with that data folder, from its next start."""
    for name, source in (("server.crt", "certificate"), ("server.key", "key")):
        (data / name).write_bytes(pem[source].read_bytes())
        (data / name).chmod(0o600)
        os.chown(data / name, data.stat().st_uid, -1)
    (data / "postgresql.auto.conf").write_text("ssl = on\n")
    lines = (f"hostssl {what} all all scram-sha-256\n" for what in ("all", "replication"))
    (data / "pg_hba.conf").write_text("".join(lines))
