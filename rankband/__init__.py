"""What the services stand on: the model, the ledger, the index and the generated API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rankband.client.asynchronous import AsyncClient
    from rankband.client.blocking import Client
    from rankband.client.calls import event

__all__ = ["AsyncClient", "Client", "event"]

_MODULES = {"AsyncClient": "asynchronous", "Client": "blocking", "event": "calls"}


def __getattr__(name: str) -> Any:
    """On first use, so that the command's --help does not wait for gRPC."""
    if name not in _MODULES:
        raise AttributeError(f"module 'rankband' has no attribute {name!r}")
    return getattr(import_module(f"rankband.client.{_MODULES[name]}"), name)
