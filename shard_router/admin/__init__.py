"""AdminService, by the kind of thing that each call works on."""

from shard_router.router import Router


class AdminCalls:
    """What every part of the service works with."""

    def __init__(self, router: Router) -> None:
        self._router, self._catalog, self._backends = router, router.catalog, router.backends
        self._ledger, self._clock = router.backends.ledger, router.backends.clock
