"""The `rankband` command, with traps at its weakest moments and a clock that can be moved.

    python -m faults.rigged FOLDER NAME MUTATION COMMAND...

A trap is armed by a file in FOLDER that holds a signal's number. The process that manages to rename
the file sends itself that signal, so exactly one does, and deleting the file disarms it.
"""

import functools
import hashlib
import inspect
import mmap
import os
import signal
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

BEFORE, AFTER = "before", "after"
BETWEEN_REMOVE_AND_ADD = "between remove and add"
ROUTER_TRAPS = {
    "between read and write": (AFTER, "rankband.ledger.commit.committer:record"),
    "between commit and apply": (BEFORE, "shard_router.write.commit_queue:Writer._index"),
    "between apply and acknowledgement": (AFTER, "shard_router.live_board:LiveBoard.confirm"),
}
LOADING_TRAPS = {
    "load: claimed": (AFTER, "band_rebalancer.filling:Filling.__init__"),
    "load: a chunk is sent": (AFTER, "band_rebalancer.filling:Filling.send"),
    "load: catching up": (BEFORE, "band_rebalancer.load:catch_up"),
    "load: loaded": (AFTER, "coordinator.generations:load"),
    "switch: in its transaction": (AFTER, "rankband.model.layouts:Layout.switch_to"),
    "switch: committed": (BEFORE, "rankband.index.replicas:retire"),
    "drop: halfway": (AFTER, "rankband.index.replicas:_unlink"),
    "drop: done": (AFTER, "rankband.index.replicas:drop"),
}
MOVING_TRAPS = {
    "move: copied": (AFTER, "band_rebalancer.load:copy"),
    "move: committed": (BEFORE, "rankband.index.replicas:retire"),
}
SOURCE_TRAPS = {
    f"copy: a source {fault}": (AFTER, "band_rebalancer.copying:confirm")
    for fault in ("dies", "is emptied", "lags")
}
FREEZING_TRAPS = {
    "freeze: sealed": (BEFORE, "coordinator.leader.freezing:Freezer._publish"),
    "freeze: writing": (AFTER, "rankband.model.numbering:Numbering.of"),
    "freeze: written": (AFTER, "coordinator.leader.freezing:Freezer._write"),
    "freeze: published": (BEFORE, "coordinator.leader.freezing:Freezer._purge"),
    "freeze: purged": (AFTER, "rankband.ledger.catalog.boards:BoardStore.purge_standings"),
}
MUTATIONS = "position check", "duplicate check", "count update", "stale mark"


def main():
    folder, name, mutation, *command = sys.argv[1:]
    follow_the_skew(Path(folder, f"{name}.skew"))
    if mutation:
        remove(mutation)
    traps = {} if command[0] == "coordinator" else ROUTER_TRAPS
    if command[0] != "router":
        traps = traps | LOADING_TRAPS | MOVING_TRAPS | SOURCE_TRAPS | FREEZING_TRAPS
    for trap, (when, target) in traps.items():
        set_trap(functools.partial(spring, Path(folder, trap)), when, target, trap in MOVING_TRAPS)
    set_trap_between_remove_and_add(Path(folder, BETWEEN_REMOVE_AND_ADD))
    resolve_name("rankband_cli.main:main")(command)


def follow_the_skew(file):
    with file.open("r+b") as opened:
        seconds = memoryview(mmap.mmap(opened.fileno(), 8)).cast("q")
    true_time_ns = time.time_ns
    time.time_ns = lambda: true_time_ns() + seconds[0] * 10**9
    time.time = lambda: time.time_ns() / 1e9


def spring(trap):
    try:
        number = int(trap.read_text())
        trap.rename(f"{trap}.{os.getpid()}")
    except FileNotFoundError:
        return
    signal.raise_signal(number)


def set_trap(spring, when, target, only_in_a_move):
    module, _, path = target.partition(":")
    owner_name, _, attribute = path.rpartition(".")
    owner = resolve_name(f"{module}:{owner_name}")
    original = getattr(owner, attribute)

    def spring_if(moment, arguments, result=None):
        # Both functions of a move take the new table third.
        if moment == when and (not only_in_a_move or (arguments[2] and arguments[2].revision)):
            spring()
        return result

    def plain(*arguments, **options):
        spring_if(BEFORE, arguments)
        return spring_if(AFTER, arguments, original(*arguments, **options))

    async def awaited(*arguments, **options):
        spring_if(BEFORE, arguments)
        return spring_if(AFTER, arguments, await original(*arguments, **options))

    setattr(owner, attribute, awaited if inspect.iscoroutinefunction(original) else plain)


def set_trap_between_remove_and_add(trap):
    """A player has left one node's band, and the node of their next band has heard nothing."""
    from rankband.index.apply import send_batches
    from shard_router.live_board import LiveBoard

    original = LiveBoard.send

    async def send(live, batch):
        if (table := live.table) and trap.exists():
            added = {key[table.prefix_bytes :]: key for key in batch.added}
            for old in batch.removed:
                new = added.get(old[table.prefix_bytes :], old)
                left, joined = (set(table.replicas_of(table.band_of(key))) for key in (old, new))
                if left - joined:
                    await send_batches(live._nodes, table, [batch], left - joined).each()
                    spring(trap)
                    break
        return await original(live, batch)

    LiveBoard.send = send


def remove(safeguard):
    """So that the checker can be seen to fail."""
    from rankband.index.connection import DIGESTS, SCRIPTS
    from rankband.ledger.commit.partition_reads import PartitionReads
    from rankband.ledger.postgres.prefetch import Prefetched
    from shard_router import feed_follower

    def edit_the_script(old, new):
        assert SCRIPTS["apply"].count(old) == 1
        SCRIPTS["apply"] = SCRIPTS["apply"].replace(old, new)
        DIGESTS["apply"] = hashlib.sha1(SCRIPTS["apply"]).hexdigest()

    if safeguard == "position check":
        edit_the_script(b"sub(version, offset + 1, offset + #previous) == previous", b"true")
    elif safeguard == "count update":
        # Loads still count, or no board would have a player.
        edit_the_script(b"if changes[1] then", b"if changes[1] and state ~= 'ready' then")
    elif safeguard == "stale mark":
        assert feed_follower._SILENCE_SECONDS
        feed_follower._SILENCE_SECONDS = 60
    else:
        for reads in (PartitionReads, Prefetched):
            assert callable(reads.known_events)
            reads.known_events = lambda *_: {}


if __name__ == "__main__":
    main()
