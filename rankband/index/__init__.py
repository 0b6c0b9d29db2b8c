"""Bands, counts and the directory on the nodes: always an image of a prefix of the ledger.

The shards of one generation that a node was given together are a *replica*:

    rb:<generation>:<replica>:meta       hash of state, revision, version, counts, and keys written
    rb:<generation>:<replica>:b<band>    sorted set of keys, all with score 0
    rb:<generation>:<replica>:d<bucket>  hash of player id -> key prefix
"""
