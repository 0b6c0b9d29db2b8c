"""The methods of AdminService that change a cluster's nodes. The leader then moves the boards."""

from rankband.errors import AlreadyExists, FailedPrecondition, NotFound, quoted
from rankband.index.connection import NodeError
from rankband.index.node import Node
from rankband.model.roster import NodeEntry, NodeState, Roster, check_label, split_address
from rankband.v1 import admin_pb2 as pb
from shard_router.admin import AdminCalls
from shard_router.admin.status import boards_by_node, describe_nodes


class NodeAdmin(AdminCalls):
    async def ListNodes(self, request: pb.ListNodesRequest) -> pb.ListNodesResponse:
        await self._router.following.refresh()
        return pb.ListNodesResponse(nodes=await describe_nodes(self._backends))

    async def AddNode(self, request: pb.AddNodeRequest) -> pb.AddNodeResponse:
        self._require_a_cluster()
        split_address("address", request.address)
        zone = request.zone and check_label("zone", request.zone)
        entry = NodeEntry(
            check_label("name", request.name), request.address, zone, added_by_command=True
        )
        await self._check_usable(entry)

        def add(roster: Roster) -> Roster:
            for one in roster.values():
                clashes = (one.name == entry.name) != (one.address == entry.address)
                if clashes and one.state is not NodeState.REMOVED:
                    raise AlreadyExists(f"{one.name} is at {one.address}; remove that node first")
            return roster | {entry.name: entry}

        await self._backends.registry.change_roster(add)
        return pb.AddNodeResponse()

    async def DrainNode(self, request: pb.DrainNodeRequest) -> pb.DrainNodeResponse:
        await self._set_state(request.name, NodeState.DRAINING)
        # So that no load that was planned before this is still to be recorded.
        await self._router.following.let_others_hear()
        return pb.DrainNodeResponse()

    async def RemoveNode(self, request: pb.RemoveNodeRequest) -> pb.RemoveNodeResponse:
        self._require_a_cluster()
        await self._catalog.refresh()
        if (
            self._backends.nodes.is_up(request.name)
            and boards_by_node(self._backends)[request.name]
        ):
            raise FailedPrecondition(f"{request.name} still holds boards; drain it first")
        await self._set_state(request.name, NodeState.REMOVED)
        return pb.RemoveNodeResponse()

    async def _set_state(self, name: str, state: NodeState) -> None:
        self._require_a_cluster()
        nodes, copies = self._backends.nodes, self._backends.placement.copies

        def change(roster: Roster) -> Roster:
            if name not in roster or roster[name].state is NodeState.REMOVED:
                raise NotFound(f"there is no node named {quoted(name)}")
            active = {one.name for one in roster.values() if one.state is NodeState.ACTIVE}
            left = sum(map(nodes.is_up, active - {name}))
            if name in active and nodes.is_up(name) and left < copies:
                raise FailedPrecondition(
                    f"without {name}, too few nodes are up for {copies} copies; add one first"
                )
            return roster | {name: roster[name]._replace(state=state)}

        await self._backends.registry.change_roster(change)

    async def _check_usable(self, entry: NodeEntry) -> None:
        node = Node(entry, self._backends.nodes.access)
        try:
            await node.probe()
        except NodeError as problem:
            raise FailedPrecondition(str(problem)) from None
        for other in self._backends.nodes.by_name.values():
            if other.name != entry.name and other.info.get("run_id", "") == node.info.get("run_id"):
                raise AlreadyExists(
                    f"the server at {entry.address} is already the node {other.name}"
                )

    def _require_a_cluster(self) -> None:
        if not self._backends.is_cluster:
            raise FailedPrecondition("this is `rankband serve`: restart it with another --nodes")
