"""Frozen boards, as two Parquet files in a folder or an S3-compatible store.

    <stem>.parquet   every standing, best first
    <stem>.players   the directory: the same standings by partition and player id

Each file's footer has a manifest with the first entry and a checksum of every row group, so a read
takes only the groups that it needs, and knows them to be whole. The ledger has the manifests' hash.
A rank thus decodes one row group of each file, however large the board is.
"""
