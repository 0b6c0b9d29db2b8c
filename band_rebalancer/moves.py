"""Plans a table's next revision when the nodes change: the fewest shards that must move."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from band_rebalancer.plan import place_copies, zone_of
from rankband.model.bands import BandTable, node_of
from rankband.model.roster import NodeEntry

# Each is one more script in every visit to its node.
_MOST_REPLICAS_ON_A_NODE = 3
_WORST_UNEVENNESS = 1.15


def move_shards(
    table: BandTable, nodes: Sequence[NodeEntry], copies: int, revision: str
) -> BandTable:
    """Every shard gets its copies, in as many zones as can be, with the nodes evenly filled."""
    # Or every small board would pick the same node, and a new node would get neighboring bands.
    shuffled = random.Random(table.generation + revision).sample
    zone = {node.name: zone_of(node) for node in shuffled(nodes, len(nodes))}
    copies = min(copies, len(nodes))
    zones = min(copies, len(set(zone.values())))
    old = [{node_of(name): name for name in shard} for shard in table.shards]
    holders = [[node for node in shard if node in zone] for shard in old]
    load = Counter(node for held in holders for node in held)

    def zones_of(held: Sequence[str]) -> Counter[str]:
        return Counter(zone[node] for node in held)

    def remove(held: list[str], node: str) -> None:
        held.remove(node)
        load[node] -= 1

    def add(held: list[str], node: str) -> None:
        held.append(node)
        load[node] += 1

    def best_beside(held: Sequence[str]) -> str:
        taken = zones_of(held)
        others = (node for node in zone if node not in held)
        return min(others, key=lambda node: (zone[node] in taken, load[node]))

    for held in holders:
        while len(held) > copies or len(zones_of(held)) + copies - len(held) < zones:
            taken = zones_of(held)
            remove(held, max((taken[zone[node]], load[node], node) for node in held)[2])
    for held in holders:
        while len(held) < copies:
            add(held, best_beside(held))

    # Those that were moved before go first, so that a node's extra replicas come to an end.
    places = [(number, node) for number, held in enumerate(holders) for node in held]
    places = shuffled(places, len(places))
    places.sort(key=lambda place: old[place[0]].get(place[1]) == place[1])
    for level in range(max(load.values()), min(load[node] for node in zone) + 1, -1):
        for number, node in places:
            if load[node] == level and node in (held := holders[number]):
                taker = best_beside([other for other in held if other != node])
                if load[taker] <= level - 2:
                    remove(held, node)
                    add(held, taker)

    shards = tuple(
        tuple(names.get(node, f"{node}+{revision}") for node in held)
        for names, held in zip(old, holders, strict=True)
    )
    moved = replace(
        table,
        shards=shards,
        planned_nodes=len(nodes),
        revision=revision,
        previous_revision=table.revision,
    )
    given_up = {
        name: sorted(set(table.shards_ever_on(name)).difference(kept))
        for name, kept in moved.shards_on.items()
        if name in table.shards_on
    }
    return replace(moved, given_up={name: some for name, some in given_up.items() if some})


def is_fragmented(table: BandTable) -> bool:
    return max(Counter(map(node_of, table.replicas)).values()) > _MOST_REPLICAS_ON_A_NODE


def is_uneven(table: BandTable, nodes: Sequence[NodeEntry]) -> bool:
    """Whether it has too few shards to fill these nodes about as evenly as a new table would."""

    def fullest_share(shards: Sequence[Sequence[str]]) -> float:
        held = Counter(node_of(name) for shard in shards for name in shard)
        return max(held.values()) / len(shards)

    at_best = fullest_share(place_copies(nodes, table.copies))
    return fullest_share(table.shards) > _WORST_UNEVENNESS * at_best
