"""The examples of /docs. Each works as it stands, once what it names exists."""

from typing import Any

from google.protobuf.descriptor import Descriptor

Fields = dict[str, Any]

_LEADERBOARD, _CUP, _PLAYER, _MATCH = "raids", "cup", "ada", "match-1"
# What a request gets that has these fields.
_USUAL: Fields = {
    "leaderboard": _LEADERBOARD,
    "board": {"leaderboard": _LEADERBOARD},
    "player_id": _PLAYER,
    "player_ids": [_PLAYER, "bo"],
    "friend_ids": ["bo", "cy"],
    "match_id": _MATCH,
}
_NODE = {"name": "node-4"}
_WEBHOOK = {"id": "WEBHOOK_ID"}
# By call: what it has beside those.
_OWN: dict[str, Fields] = {
    "GetRank": {"neighbors": 2},
    "GetPlayerRanks": {"boards": [{"leaderboard": _LEADERBOARD}]},
    "FindPlayers": {"name": "Ada"},
    "FindEvents": {"match_ids": [_MATCH, "match-2"]},
    "Join": {"leaderboard": _CUP},
    "GetResults": {"board": {"leaderboard": _LEADERBOARD, "period": "season-1"}},
    "PutProfiles": {"profiles": [{"player_id": _PLAYER, "display_name": "Ada"}]},
    "UpdateLeaderboard": {
        "leaderboard": {"id": _LEADERBOARD, "ties": "TIES_SHARED"},
        "update_mask": "ties",
    },
    "DeleteLeaderboard": {"leaderboard": _CUP},
    "Rebalance": {"dry_run": True},
    "Rollover": {"period": "season-1"},
    "AddNode": _NODE | {"address": "node-4.example:6379"},
    "DrainNode": _NODE,
    "RemoveNode": _NODE,
    "CreateKey": {"name": "game server", "role": "ROLE_WRITE"},
    "RevokeKey": {"id": "KEY_ID"},
    "BanPlayer": {"reason": "speed hack"},
    "MergePlayers": {"from_player_id": "guest-7", "into_player_id": _PLAYER},
    "CancelJob": {"id": "12"},
    "CreateWebhook": {"url": "https://game.example/prizes"},
    "DeleteWebhook": _WEBHOOK,
    "TestWebhook": _WEBHOOK,
    "RedeliverNotices": _WEBHOOK,
}
# By call, and then by title.
_SEVERAL: dict[str, dict[str, Fields]] = {
    "SubmitScore": {
        "One score": {"event": {"player_id": _PLAYER, "match_id": _MATCH, "points": 30}},
        "A batch": {
            "events": [
                {"player_id": "bo", "match_id": "match-2", "points": 45},
                {"player_id": "cy", "match_id": "match-2", "points": 12},
            ]
        },
    },
    "CreateLeaderboard": {
        "All-time and seasons, with groups": {
            "leaderboard": {
                "id": _LEADERBOARD,
                "periods": ["PERIOD_ALL_TIME", "PERIOD_SEASON"],
                "grouping": "GROUPING_BESIDE_GLOBAL",
            }
        },
        "A weekly cup that players join": {
            "leaderboard": {
                "id": _CUP,
                "operator": "OPERATOR_BEST",
                "periods": ["PERIOD_WEEKLY"],
                "join_required": True,
            }
        },
    },
}


def examples_of(call: str, request_type: Descriptor) -> dict[str, Fields]:
    """Whole requests, by title."""
    usual = {name: value for name, value in _USUAL.items() if name in request_type.fields_by_name}
    variants = _SEVERAL.get(call) or {"Example": _OWN.get(call, {})}
    return {title: usual | own for title, own in variants.items()}
