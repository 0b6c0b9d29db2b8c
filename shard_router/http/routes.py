"""Which call each path stands for."""

from collections.abc import Iterator
from typing import NamedTuple

from shard_router.api import ADMIN_SERVICE, Api


class HttpRoute(NamedTuple):
    verb: str
    # `{leaderboard}` and `{player}` are fields of the request.
    path: str
    call: str
    summary: str


_BOARD = "/v1/boards/{leaderboard}"
# They are tried in order, so the busiest come first.
ROUTES = [
    HttpRoute("POST", "/v1/scores", "SubmitScore", "Records `event`, or up to 5,000 `events`."),
    HttpRoute("GET", f"{_BOARD}/top", "GetTop", "A page of the board, best first."),
    HttpRoute("GET", f"{_BOARD}/rank/{{player}}", "GetRank", "A player's standing and neighbors."),
    HttpRoute("GET", f"{_BOARD}/ranks", "GetRanks", "Several players' standings."),
    HttpRoute("POST", f"{_BOARD}/ranks", "GetRanks", "The same, for a list too long for a URL."),
    HttpRoute("GET", f"{_BOARD}/friends/{{player}}", "GetFriendsBoard", "A player among friends."),
    HttpRoute("POST", f"{_BOARD}/friends/{{player}}", "GetFriendsBoard", "The same, for many."),
    HttpRoute("GET", f"{_BOARD}/find", "FindPlayers", "Players by their display name."),
    HttpRoute("GET", f"{_BOARD}/distribution", "GetDistribution", "How the scores are spread."),
    HttpRoute("GET", f"{_BOARD}/watch", "WatchTop", "The top, as server-sent events."),
    HttpRoute("GET", f"{_BOARD}/format", "GetFormat", "Decimals, time zone, periods and regions."),
    HttpRoute("GET", f"{_BOARD}/history/{{player}}", "GetHistory", "A player's events."),
    HttpRoute("GET", f"{_BOARD}/export", "ExportBoard", "The whole board, as server-sent events."),
    HttpRoute("POST", f"{_BOARD}/find-events", "FindEvents", "Which of some events are recorded."),
    HttpRoute("GET", f"{_BOARD}/groups", "ListGroups", "The board's groups, with their sizes."),
    HttpRoute("GET", f"{_BOARD}/groups-of/{{player}}", "GetPlayerGroups", "A player's groups."),
    HttpRoute("POST", f"{_BOARD}/join/{{player}}", "Join", "Enters a player for this period."),
    HttpRoute("GET", f"{_BOARD}/results", "GetResults", "One revision of a frozen board."),
    HttpRoute("GET", "/v1/notices", "ListNotices", "Which boards have been frozen or revised."),
    HttpRoute("POST", "/v1/tokens", "CreatePlayerToken", "A token for one player's device."),
    HttpRoute("POST", "/v1/ranks", "GetPlayerRanks", "One player's standing on many boards."),
    HttpRoute("POST", "/v1/profiles", "PutProfiles", "Changes up to 5,000 profiles."),
    HttpRoute("GET", "/v1/profiles", "GetProfiles", "Some players' profiles."),
    *(HttpRoute("POST", f"/v1/admin/{one.name}", one.name, "") for one in ADMIN_SERVICE.methods),
]


def routes_of(api: Api) -> Iterator[HttpRoute]:
    return (route for route in ROUTES if route.call in api.methods)
