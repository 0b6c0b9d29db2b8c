"""The bounds on what callers may ask. docs/limits.md lists them."""

INT64_MIN = -(2**63)
INT64_MAX = 2**63 - 1

ID_BYTES = 128
MESSAGE_BYTES = 16 << 20
# A read's HTTP body, and any message without a key.
READ_BYTES = 1 << 20
KEYLESS_INFLATION = 32
# An HTTP request's URL and headers.
HEAD_BYTES = 64 << 10
HEADERS = 100
GRPC_METADATA_BYTES = 16 << 10
JSON_VALUES = 200_000
READ_JSON_VALUES = 20_000
BATCH_EVENTS = 5_000
BATCH_PLAYERS = 5_000
PAGE_ENTRIES = 1_000
DEFAULT_PAGE_ENTRIES = 10
NEIGHBORS = 100
FUTURE_SECONDS = 300
METADATA_BYTES = 2_048
BATCH_BOARDS = 1_000
EARLIER_PERIODS = 50
HISTOGRAM_BUCKETS = 200
WATCHERS = 20_000
WATCHED_TOPS = 2_000
# In all of those tops together.
WATCHED_ENTRIES, KEYLESS_WATCHED_ENTRIES = 100_000, 10_000
CACHED_TOP_BYTES = 32 << 20

NAME_BYTES = 256
# In a search by name: what a page gives, what it tries, and what all its pages try.
FOUND_PLAYERS, NAMES_PER_SEARCH, SEARCHED_NAMES = 100, 1_000, 50_000
URL_BYTES = 2_048
BATCH_FRIENDSHIPS = 100_000
REASON_BYTES = 1_024
MERGED_IDS = 100

DECIMALS = 18
PARTITIONS = 256
BANDS = 4_096
REGIONS = 300
REGION_BYTES = 64
TIERS = 64
GROUPS_PER_EVENT = 8
DIVISIONS = 100
DIVISION_BYTES = 64
# So that a window with the most neighbors holds a whole cohort.
COHORT_PLAYERS = 2 * NEIGHBORS
GRACE_DAYS = 30
SEASON_DAYS = 3_660
KEEP_EVENTS_SECONDS, KEEP_EVENTS_DAYS = 60, 36_600
LIST_ENTRIES = 1_000
STATUS_LEADERBOARDS = 100
REPORTED_PROBLEMS = 100
RESULT_ROWS = 5_000
WEBHOOKS = 100
DELIVERY_SECONDS = 15

TOKEN_DAYS = 7
# For each player's tokens, at each router. Every PLAYER_CALL_ENTRIES asked for count as a call.
PLAYER_CALLS_PER_SECOND, PLAYER_BURST_SECONDS, PLAYER_CALL_ENTRIES = 20, 5, 100
PLAYER_STREAMS = 8

# Small calls that a router has in progress. Every CALL_BYTES of a request count as one more.
READ_CALLS = 4_096
WRITE_CALLS = 8_192
ADMIN_CALLS = 512
KEYLESS_CALLS = DEVICE_CALLS = 4_096
CALL_BYTES = 512
# Without a key, so do this many entries asked for.
CALL_ENTRIES = 16
# There is room for this many, however large.
LARGE_CALLS = 16
REFUSALS_PER_SECOND = 5_000
# The longest that one beyond those waits.
REFUSAL_SECONDS = 1.0
CALLS_PER_CONNECTION = 1_024
# Health checks, reflection and unknown methods, on a connection without a key.
OTHER_CALLS_PER_CONNECTION = 64
# How long a call waits for a job while no coordinator leads.
LEADERLESS_SECONDS = 15
# Work that may wait in one queue, in events or entries.
QUEUED_ITEMS = 100_000

# What connections hold together: requests that are arriving or open, and replies not yet read.
KEYED_BYTES = 512 << 20
KEYLESS_BYTES = 160 << 20
# Connections are counted in open files. A process keeps some for its own use.
OPEN_FILES = 65_536
OWN_FILES = 1_024
KEYLESS_FILES = 12_000
# From connecting, or from a later request's first byte, to the end of its headers.
HEAD_SECONDS = 10
BODY_SECONDS = 60
UNREAD_SECONDS = 60
# Longer than load balancers keep an idle connection, so that they close it and we do not.
IDLE_SECONDS = 620
