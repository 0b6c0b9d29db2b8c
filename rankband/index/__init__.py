"""Bands, counts and the directory on the nodes: always an image of a prefix of the ledger.

What one node holds of one generation is its *replica*:

    rb:<generation>:<node>:meta       hash of state, version, each segment's count, and keys written
    rb:<generation>:<node>:b<band>    sorted set of keys, all with score 0
    rb:<generation>:<node>:d<bucket>  hash of player id -> key prefix
"""
