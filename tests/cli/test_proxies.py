"""A company's https_proxy is for other machines."""

import os
import socket
import subprocess

import pytest

from support.harness import RANKBAND


@pytest.mark.long
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_local_service_is_not_called_through_the_proxy(rankband, host):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        env["https_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        address = rankband.address.replace("127.0.0.1", host)
        subprocess.run([RANKBAND, "list", "--address", address], env=env, check=True, timeout=30)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
