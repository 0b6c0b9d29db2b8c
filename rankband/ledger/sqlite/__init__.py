"""The ledger of `rankband serve`."""
