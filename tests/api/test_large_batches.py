"""A batch that counts on many boards is committed in steps, so that others get in between."""

from rankband.ledger.commit import committer

from support.harness import event
from support.marks import long_on_a_cluster


@long_on_a_cluster
async def test_no_commit_changes_more_than_5000_standings(api, monkeypatch):
    kinds = [f"PERIOD_{one}" for one in ("ALL_TIME", "DAILY", "WEEKLY", "MONTHLY", "SEASON")]
    board, sizes, commit = await api.create(periods=kinds, regions=["eu"]), [], committer.record

    def noting(reads, catalog, events, *more):
        recorded = commit(reads, catalog, events, *more)
        sizes.append(len(events))
        return recorded

    monkeypatch.setattr(committer, "record", noting)
    events = [event(f"p{n % 1_000}", n, region="eu") for n in range(1_100)]
    reply = await board.submit_all([*events, events[0], event("", 1)], return_results=True)
    assert sizes == [500, 500, 101]
    assert (reply.accepted, reply.duplicates, reply.failures[0].index) == (1_100, 1, 1_101)
    places = [(one.results[0].score, one.results[0].rank) for one in reply.results[:1_100]]
    assert (places[0], places[999], places[1_099]) == ((0, 500), (999, 1), (1_198, 1))
