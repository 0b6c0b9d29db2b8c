"""The bounds on what callers may ask. docs/api.md lists them."""

INT64_MIN = -(2**63)
INT64_MAX = 2**63 - 1

ID_BYTES = 128
MESSAGE_BYTES = 16 << 20
BATCH_EVENTS = 5_000
BATCH_PLAYERS = 5_000
PAGE_ENTRIES = 1_000
DEFAULT_PAGE_ENTRIES = 10
NEIGHBORS = 100
FUTURE_SECONDS = 300

DECIMALS = 18
PARTITIONS = 256
BANDS = 4_096
LIST_LEADERBOARDS = 1_000
STATUS_LEADERBOARDS = 100
REPORTED_PROBLEMS = 100

# Work that may wait in one queue, in events or entries, before callers are refused.
QUEUED_ITEMS = 500_000
