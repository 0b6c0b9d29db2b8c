"""Hosts in network namespaces, and the switch between them. It needs root.

Each host has a TUN device, and this process carries the packets. So delays and losses need no
kernel module, nothing can reach the machine's own network, and all of it ends with this process.
"""

import asyncio
import fcntl
import os
import random
import struct
import subprocess
from contextlib import ExitStack, contextmanager, suppress

from faults.proxy import NETWORK_SECONDS

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_MTU = 9000


def _this_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _returning():
    before = _this_namespace()
    try:
        yield
    finally:
        os.setns(before, os.CLONE_NEWNET)
        os.close(before)


class Host:
    def __init__(self, number):
        self.number, self.ip = number, f"10.74.20.{number}"
        with _returning():
            os.unshare(os.CLONE_NEWNET)
            self.namespace = _this_namespace()
            self.device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
            fcntl.ioctl(
                self.device, _TUNSETIFF, struct.pack("16sH22x", b"net0", _TUN_WITHOUT_HEADER)
            )
            commands = f"link set lo up\naddress add {self.ip}/24 dev net0\n"
            commands += f"link set net0 mtu {_MTU} up\n"
            subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)

    @contextmanager
    def entered(self):
        """The sockets, threads and processes that this thread makes meanwhile are on this host."""
        with _returning():
            os.setns(self.namespace, os.CLONE_NEWNET)
            yield


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self._loop, self._hosts, self._troubles = asyncio.get_running_loop(), {}, []
        self._chance = random.Random()

    def add_host(self):
        host = Host(len(self._hosts) + 1)
        self._hosts[host.number] = host
        self._loop.add_reader(host.device, self._carry, host)
        self.callback(self._remove, host)
        return host

    @contextmanager
    def troubled(self, some, others, loss=0.0, delay=0.0, both_ways=True):
        """Packets from some hosts to the others are lost at that rate, or are that much later."""
        routes = {(one, other) for one in some for other in others}
        trouble = routes | {(other, one) for one, other in routes if both_ways}, loss, delay
        self._troubles.append(trouble)
        try:
            yield
        finally:
            self._troubles.remove(trouble)

    def _carry(self, source):
        with suppress(BlockingIOError):
            while packet := os.read(source.device, _MTU):
                # The last byte of an IPv4 packet's destination.
                if packet[0] >> 4 == 4 and (target := self._hosts.get(packet[19])):
                    met = [one for one in self._troubles if (source, target) in one[0]]
                    if all(self._chance.random() >= loss for _, loss, _ in met):
                        seconds = NETWORK_SECONDS / 2 + sum(delay for *_, delay in met)
                        self._loop.call_later(seconds, self._deliver, target, packet)

    def _deliver(self, target, packet):
        if target.number in self._hosts:
            os.write(target.device, packet)

    def _remove(self, host):
        del self._hosts[host.number]
        self._loop.remove_reader(host.device)
        os.close(host.device)
        os.close(host.namespace)
