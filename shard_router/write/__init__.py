"""A score on its way in: validate, submit, commit_queue, and then the ledger and the nodes."""
