"""Plays a scenario's traffic from processes that do nothing else, so that it is sent on time."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import NamedTuple, cast

import numpy as np

from loadtest.generator.wire import Generator, Timings
from loadtest.service import Service
from loadtest.suite.model import Events, Sighting
from loadtest.suite.traffic import Assignment, Traffic
from rankband.errors import RankbandError

_CONNECTIONS = 2
_REPORT_SECONDS = 0.5


class GeneratorLog(NamedTuple):
    events: Events
    sightings: list[Sighting]
    stale_sightings: int
    cpu_share: float
    # False if it fell so far behind that it gave up.
    finished: bool


class Generators:
    def __init__(self, pipes: list[Connection]) -> None:
        self._pipes = pipes
        self.played: list[GeneratorLog] = []

    def start(self) -> float:
        """The time.monotonic() at which they all began."""
        for pipe in self._pipes:
            _receive(pipe)
        for pipe in self._pipes:
            pipe.send("go")
        return time.monotonic()

    def timings(self) -> Iterator[Timings]:
        """Until each has ended and is in `played`."""
        playing = self._pipes[:]
        while playing:
            for pipe in cast(list[Connection], wait(playing)):
                if isinstance(message := _receive(pipe), GeneratorLog):
                    self.played.append(message)
                    playing.remove(pipe)
                else:
                    yield cast(Timings, message)


@contextmanager
def generators(service: Service, assignments: Sequence[Assignment]) -> Iterator[Generators]:
    context, processes, pipes = multiprocessing.get_context("spawn"), [], []
    try:
        for assignment in assignments:
            ours, theirs = context.Pipe()
            process = context.Process(target=_play, args=(service, assignment, theirs), daemon=True)
            process.start()
            theirs.close()
            processes.append(process)
            pipes.append(ours)
        yield Generators(pipes)
    finally:
        for process, pipe in zip(processes, pipes, strict=True):
            process.kill()
            process.join()
            pipe.close()


def _receive(pipe: Connection) -> object:
    try:
        message = pipe.recv()
    except EOFError:
        raise RankbandError("a load generator ended early") from None
    if isinstance(message, RankbandError):
        raise message
    return message


def _play(service: Service, assignment: Assignment, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    traffic, latest, outbox = Traffic(assignment), list[Timings](), SimpleQueue[object]()
    reported = time.monotonic()

    def post() -> None:
        """On a thread, so that a full pipe does not hold up calls."""
        try:
            while True:
                pipe.send(outbox.get())
        except OSError:
            # The command was killed; its load must not go on.
            os._exit(1)

    def record(timings: Timings) -> None:
        nonlocal reported
        latest.append(timings)
        if time.monotonic() - reported > _REPORT_SECONDS:
            outbox.put(np.concatenate(latest))
            latest.clear()
            reported = time.monotonic()

    generator = Generator(
        service.target(), _CONNECTIONS, on_reply=traffic.note_reply, record=record
    )
    threading.Thread(target=post, daemon=True).start()
    outbox.put("ready")
    pipe.recv()
    try:
        outcome = generator.open_loop(
            chain.from_iterable(traffic.slices()), seconds=assignment.seconds
        )
    except RankbandError as error:
        outbox.put(error)
    else:
        outbox.put(np.concatenate([outcome.timings, *latest]))
        cpu_share = outcome.cpu_seconds / max(outcome.seconds, assignment.seconds)
        seen = traffic.sightings, traffic.stale_sightings
        outbox.put(GeneratorLog(traffic.events, *seen, cpu_share, traffic.finished))
    # Until the command has read it all and ends this process, or is gone itself.
    pipe.poll(None)
