import pytest

from support.harness import refused


@pytest.mark.parametrize("kind", ["embedded"])
async def test_the_format_lists_earlier_periods_page_by_page(shared_site):
    kinds = ["PERIOD_ALL_TIME", "PERIOD_DAILY", "PERIOD_SEASON"]
    board = await shared_site.api.create(periods=kinds, time_zone="America/New_York")

    def ask(**fields):
        return shared_site.api.GetFormat(leaderboard=board.name, **fields)

    assert not (await ask()).calendar
    reply = await ask(earlier_periods=1)
    assert [one.name for one in reply.calendar] == ["all", "2026-08-03", "2026-08-02", "season-1"]
    assert reply.now.ToJsonString() == reply.created_at.ToJsonString() == "2026-08-03T12:00:00Z"
    assert reply.calendar[1].ends_at.ToJsonString() == "2026-08-04T04:00:00Z"
    assert not (reply.calendar[0].HasField("starts_at"))
    assert not (reply.calendar[3].HasField("ends_at"))
    older = await ask(earlier_periods=2, from_period="2026-08-02")
    assert [one.name for one in older.calendar] == ["2026-08-02", "2026-08-01", "2026-07-31"]
    with refused("INVALID_ARGUMENT", "earlier_periods"):
        await ask(earlier_periods=51)
    with refused("NOT_FOUND", "weekly"):
        await ask(from_period="2026-W32")
