"""The examples and the comments of /docs."""

import asyncio
import json

import httpx
import pytest

from support.harness import eventually
from support.marks import long_on_a_cluster
from support.receiver import receiving

# These make what the others name, and take it away.
FIRST = [
    "CreateLeaderboard",
    "SubmitScore",
    "PutProfiles",
    "CreateKey",
    "CreateWebhook",
    "AddNode",
    "Rollover",
]
LAST = [
    "VoidScore",
    "BanPlayer",
    "UnbanPlayer",
    "DeleteWebhook",
    "DeleteLeaderboard",
    "ErasePlayer",
]
OF_A_CLUSTER = {"AddNode", "DrainNode", "RemoveNode"}


def client(site):
    url, key = f"http://127.0.0.1:{site.http_port}", {"authorization": f"Bearer {site.api.key}"}
    return httpx.AsyncClient(base_url=url, headers=key, trust_env=False, timeout=60)


def examples_in(description):
    """(call, request), as the page fills in its forms."""
    for path, operations in description["paths"].items():
        for verb, operation in operations.items():
            given = {"path": {}, "query": {}}
            for parameter in operation["parameters"]:
                if "example" in parameter:
                    given[parameter["in"]][parameter["name"]] = parameter["example"]
            request = {
                "method": verb,
                "url": path.format(**given["path"]),
                "params": given["query"],
            }
            call, bodies = operation["operationId"].removeprefix(verb), [None]
            if verb == "post":
                examples = operation["requestBody"]["content"]["application/json"]["examples"]
                bodies = [example["value"] for example in examples.values()]
            yield from ((call, request | {"json": body}) for body in bodies)


def turn_of(example):
    order = [*FIRST, None, *LAST]
    return order.index(example[0] if example[0] in order else None)


@long_on_a_cluster
async def test_every_example_works_with_only_its_names_changed(timed_site):
    site, api, replies = timed_site, timed_site.api, {}

    async def send(call, request):
        text = json.dumps(request)
        for placeholder, name in names.items():
            text = text.replace(f'"{placeholder}"', json.dumps(name))
        assert ".example" not in text
        async with http.stream(**json.loads(text)) as response:
            reply = await anext(response.aiter_lines())
        if call in OF_A_CLUSTER and not site.is_cluster:
            assert "`rankband serve`" in json.loads(reply)["error"]["message"]
        else:
            assert response.status_code == 200, (call, reply)
            replies.setdefault(call, []).append(json.loads(reply.removeprefix("data: ")))

    async def cancel_a_job(call, request):
        async def is_listed():
            for job in (await api.ListJobs()).jobs:
                names["12"] = str(job.id)
            return "12" in names

        async with site.occupied(site.leader.workers.jobs):
            waiting = api.Verify(board={"leaderboard": "raids"})
            await eventually(is_listed)
            await send(call, request)
            await asyncio.gather(waiting, return_exceptions=True)

    async with client(site) as http, receiving() as receiver:
        node = (await site.add_node_server("node-4")).address if site.is_cluster else "127.0.0.1:1"
        names = {"https://game.example/prizes": receiver.url, "node-4.example:6379": node}
        description = (await http.get("/openapi.json")).json()
        for call, request in sorted(examples_in(description), key=turn_of):
            await (cancel_a_job if call == "CancelJob" else send)(call, request)
            if call == "CreateKey":
                names["KEY_ID"] = replies[call][0]["key"]["id"]
            elif call == "CreateWebhook":
                names["WEBHOOK_ID"] = replies[call][0]["webhook"]["id"]
                receiver.secret = replies[call][0]["secret"]
            elif call in ("Rollover", "DrainNode"):
                await site.move_clock(site.backends.clock() + 3600 * 10**6)
                await site.let_the_leader_work()

    one, batch = replies["SubmitScore"]
    assert (one["uncounted"], one["results"][0]["rank"]) == (False, 1)
    assert (batch["accepted"], batch["failures"], batch["uncounted_indexes"]) == (2, [], [])
    assert replies["GetRank"][0]["entry"]["score"] == "30"
    assert replies["GetPlayerRanks"][0]["results"][0]["entry"]["rank"] == 2
    assert (
        len(replies["FindPlayers"][0]["results"])
        == len(replies["FindEvents"][0]["events"]) - 1
        == 1
    )
    assert len(replies["GetResults"][0]["rows"]) == 3
    assert replies["TestWebhook"] == [{"problem": ""}]


@pytest.mark.parametrize("kind", ["embedded"])
async def test_calls_and_fields_carry_the_comments_of_the_protos(timed_site):
    async with client(timed_site) as http:
        description = (await http.get("/openapi.json")).json()
    schemas = description["components"]["schemas"]
    event, top = schemas["ScoreEvent"], description["paths"]["/v1/boards/{leaderboard}/top"]["get"]
    assert "not counted" in event["properties"]["flagged"]["description"]
    assert "Game time" in event["properties"]["played_at"]["description"]
    assert (
        "`TIES_SHARED`: 1, 2, 2, 4" in schemas["Leaderboard"]["properties"]["ties"]["description"]
    )
    assert "Unset where" in schemas["GetRankResponse"]["properties"]["entry"]["description"]
    assert "best first" in top["description"]
    [offset] = (one for one in top["parameters"] if one["name"] == "offset")
    assert "Entries to skip" in offset["description"]
