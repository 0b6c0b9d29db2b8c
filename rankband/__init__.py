"""What the services stand on: the model, the ledger, the index and the generated API."""
