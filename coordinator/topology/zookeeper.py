"""The topology of a cluster, as three folders in ZooKeeper.

    members/<id>-<sequence>   ephemeral; the first that coordinates is the leader
    records/<name>            a serial number, a newline, and a band table or the nodes as JSON
    trouble/<board id>        asks the leader to look at a board

A watch only marks a path to be read again.
"""

import asyncio
import json
import logging
from dataclasses import asdict, fields, replace

from coordinator.topology import NO_BOARD, Member, Running, Topology
from coordinator.topology.kazoo_session import Ensemble, ZooKeeperSession
from rankband.errors import Unavailable
from rankband.ledger.catalog.records import Record
from rankband.tasks import Alarm, Tasks, complain

log = logging.getLogger(__name__)

_FOLDERS = "members", "records", "trouble"
_PAUSE_SECONDS = 0.2
_REPORT_SECONDS = 0.5
_LEAVING_SECONDS = 1.0
_READS_AT_ONCE = 200


class ZooKeeperTopology(Topology):
    def __init__(self, me: Member, ensemble: Ensemble, ledger_id: str) -> None:
        super().__init__(me)
        self._ensemble = ensemble
        # Apart for each ledger, so that one's band tables are never taken for another's.
        self.root = f"{ensemble.root}/{ledger_id}"
        self._session: ZooKeeperSession | None = None
        self._my_path = ""
        self._unread: set[str] = set()
        self._alarm = Alarm()
        self._by_znode: dict[str, Member] = {}
        self._versions: dict[str, int] = {}
        # The boards being reported, and whether each is due once more.
        self._reports: dict[int, bool] = {}
        self._tasks = Tasks()

    def join(self) -> None:
        self._tasks.start("ZooKeeper", self._keep_a_session())

    async def swap(self, name: str, old: Record | None, new: Record | None) -> bool:
        session, path = self._open_session(), f"{self.root}/records/{name}"
        if self.records.get(name) != old or new == old:
            return self.records.get(name) == old
        if new is None:
            swapped = await session.delete(path, self._versions[name])
        elif old is None:
            swapped = await session.create(path, _encode(new)) is not None
        else:
            swapped = await session.set(path, _encode(new), self._versions[name]) is not None
        await self._read_record(session, name)
        return swapped

    def report_trouble(self, board_id: int) -> None:
        async def report() -> None:
            try:
                while self._reports[board_id]:
                    self._reports[board_id] = False
                    await self._open_session().create(f"{self.root}/trouble/{board_id}")
                    await asyncio.sleep(0 if board_id == NO_BOARD else _REPORT_SECONDS)
            except Unavailable:
                pass
            finally:
                del self._reports[board_id]

        if self.leader:
            if board_id not in self._reports:
                self._tasks.start("reporting trouble", report())
            self._reports[board_id] = True

    async def tell(self, failures: tuple[str, ...], running: tuple[Running, ...]) -> None:
        me = replace(self.me, failures=failures, running=running)
        await self._open_session().set(self._my_path, json.dumps(asdict(me)).encode())
        self.me = me

    async def leave(self) -> None:
        await self._tasks.stop()

    def _open_session(self) -> ZooKeeperSession:
        if not (self._session and self.connected):
            raise Unavailable("ZooKeeper does not answer")
        return self._session

    async def _keep_a_session(self) -> None:
        last_problem = ""
        while True:
            session = self._session = ZooKeeperSession(self._ensemble, self._mark, self._disconnect)
            try:
                await self._join(session)
                log.info("Connected to ZooKeeper")
                last_problem = ""
                while not session.ended:
                    await self._alarm.wait(self._ensemble.session_seconds)
                    await self._read_marked(session)
                raise Unavailable("the connection to ZooKeeper was lost")
            except Exception as problem:
                if str(problem) != last_problem:
                    complain("topology", problem)
                last_problem = str(problem)
            finally:
                self._disconnect()
                closing = session.close()
                if self._tasks.stopping:
                    # The others then hear at once that this member has left.
                    await asyncio.to_thread(closing.join, _LEAVING_SECONDS)
            await asyncio.sleep(_PAUSE_SECONDS)

    def _disconnect(self) -> None:
        self.connected = False
        self._alarm.ring()
        self.on_members()

    def _mark(self, path: str) -> None:
        self._unread.add(path.removeprefix(f"{self.root}/"))
        self._alarm.ring()

    async def _join(self, session: ZooKeeperSession) -> None:
        await session.open()
        await session.own_root(self._ensemble.root)
        for path in (self.root, *(f"{self.root}/{name}" for name in _FOLDERS)):
            await session.own_folder(path)
        members = f"{self.root}/members"
        for znode in await session.watch_children(members):
            # Left by this process's last session, which has yet to expire.
            if znode.startswith(self.me.id):
                await session.delete(f"{members}/{znode}")
        data = json.dumps(asdict(self.me)).encode()
        self._my_path = await session.create(f"{members}/{self.me.id}-", data, as_member=True) or ""
        self._by_znode, self._versions, self._unread = {}, {}, {"members", "records"}
        await self._read_marked(session)
        self.connected = not session.ended
        self._mark("trouble")
        self.on_members()

    async def _read_marked(self, session: ZooKeeperSession) -> None:
        while self._unread and not session.ended:
            paths = [self._unread.pop() for _ in range(min(len(self._unread), _READS_AT_ONCE))]
            await asyncio.gather(*(self._read(session, *path.split("/")) for path in paths))
        joined = tuple(self._by_znode[name] for name in sorted(self._by_znode, key=_sequence))
        if session.ended or joined == self.members:
            return
        if self._my_path.rpartition("/")[2] not in self._by_znode:
            raise Unavailable("this process's entry has been deleted from ZooKeeper")
        self.members = joined
        self._mark("trouble")
        self.on_members()

    async def _read(self, session: ZooKeeperSession, folder: str, name: str = "") -> None:
        if folder == "trouble":
            await self._take_reports(session)
        elif not name:
            names = await session.watch_children(f"{self.root}/{folder}")
            known = self._by_znode if folder == "members" else self._versions
            gone = self.records.keys() - names if folder == "records" else ()
            self._unread.update(f"{folder}/{one}" for one in (*gone, *names) if one not in known)
        elif folder == "records":
            await self._read_record(session, name)
        elif found := await session.watch(f"{self.root}/members/{name}"):
            self._by_znode[name] = _member_from(found[0])
        else:
            self._by_znode.pop(name, None)

    async def _read_record(self, session: ZooKeeperSession, name: str) -> None:
        if found := await session.watch(f"{self.root}/records/{name}"):
            serial, _, value = found[0].partition(b"\n")
            self._versions[name] = found[1]
            self._note_record(name, Record(int(serial) if serial.isdigit() else 0, value))
        else:
            self._versions.pop(name, None)
            self._note_record(name, None)

    async def _take_reports(self, session: ZooKeeperSession) -> None:
        folder = f"{self.root}/trouble"
        names = await session.watch_children(folder) if self.leads else []
        # Deleted first, so that a report that finds its znode there is still to be acted on.
        await asyncio.gather(*(session.delete(f"{folder}/{name}") for name in names))
        for name in filter(str.isdecimal, names):
            self._note_trouble(int(name))


def _encode(record: Record) -> bytes:
    return b"%d\n%b" % (record.serial, record.value or b"")


def _sequence(znode: str) -> str:
    return znode.rpartition("-")[2]


def _member_from(data: bytes) -> Member:
    """During an upgrade, a newer process may say more than this one knows of."""
    said = json.loads(data)
    said["failures"] = tuple(said["failures"])
    said["running"] = tuple(map(tuple, said["running"]))
    return Member(**{one.name: said[one.name] for one in fields(Member) if one.name in said})
