"""A batch that counts on many boards is committed in steps, so that others get in between."""

from rankband.ledger.commit import committer

from support.harness import event
from support.marks import long_on_a_cluster


@long_on_a_cluster
async def test_no_commit_changes_more_than_2000_standings(api, monkeypatch):
    kinds = [f"PERIOD_{one}" for one in ("ALL_TIME", "DAILY", "WEEKLY", "MONTHLY", "SEASON")]
    board, sizes, commit = await api.create(periods=kinds, regions=["eu"]), [], committer.record

    def noting(reads, catalog, events, *more):
        recorded = commit(reads, catalog, events, *more)
        sizes.append(len(events))
        return recorded

    monkeypatch.setattr(committer, "record", noting)
    events = [event(f"p{n % 400}", n, region="eu") for n in range(440)]
    reply = await board.submit_all([*events, events[0], event("", 1)], return_results=True)
    assert sizes == [200, 200, 41]
    assert (reply.accepted, reply.duplicates, reply.failures[0].index) == (440, 1, 441)
    places = [(one.results[0].score, one.results[0].rank) for one in reply.results[:440]]
    assert (places[0], places[399], places[439]) == ((0, 200), (399, 1), (478, 1))
