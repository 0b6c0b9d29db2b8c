"""Our conversions to and from JSON, against protobuf's own."""

import json
import random

import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from rankband.errors import InvalidArgument
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.http import fields
from shard_router.http.replies import as_json, by_protobuf
from shard_router.http.requests import build_request, parse_body

from support.harness import METHODS

VALUES = {
    FieldDescriptor.CPPTYPE_STRING: ["", 'é"\\\n😀'],
    FieldDescriptor.CPPTYPE_INT64: [0, -(2**63), 2**63 - 1],
    FieldDescriptor.CPPTYPE_DOUBLE: [0, 1 / 3, 100, 1e-7],
}
MICROS = [0, 10**15, 10**15 + 1000, 10**15 + 10, -7, -62_135_596_800 * 10**6 + 1]
ODD = [None, True, 1, -1, 2**32, 2**63, 1.0, 1.5, "", "7", " 7", "0_7", "\u0667", "1e2", "\ud800"]
ODD += [{}, [], [None], [[]], [{}], ["a"], [1], {"seconds": 1}, "2026-01-01T00:00:00+02:00"]


def filled(message, rng):
    if message.DESCRIPTOR.name in ("Timestamp", "Duration"):
        return message.FromMicroseconds(rng.choice(MICROS))
    for field in message.DESCRIPTOR.fields:
        for _ in range(rng.randrange(3)):
            held = getattr(message, field.name)
            if field.message_type:
                filled(held.add() if field.is_repeated else held, rng)
                continue
            value = rng.choice(VALUES.get(field.cpp_type, [0, 1]))
            held.append(value) if field.is_repeated else setattr(message, field.name, value)
    return message


def spoil(kind, given, rng):
    field = rng.choice(kind.fields)
    inner = given.get(field.name, given.get(field.json_name))
    inner = inner[0] if isinstance(inner, list) else inner
    if isinstance(inner, dict) and rng.random() < 0.7:
        spoil(field.message_type, inner, rng)
    else:
        given[rng.choice([field.name, field.json_name])] = rng.choice(ODD)


def outcome(parse, kind, given):
    try:
        return parse(kind, given).SerializeToString()
    except InvalidArgument as error:
        return str(error)


def test_every_reply_is_the_json_that_protobuf_would_give():
    rng = random.Random(0)
    for method in list(METHODS.values()) * 30:
        reply = filled(GetMessageClass(method.output_type)(), rng)
        assert json.loads(as_json(reply)) == by_protobuf(reply)


def test_every_request_is_read_or_refused_as_protobuf_would():
    rng = random.Random(0)
    for kind in [method.input_type for method in METHODS.values()] * 300:
        request = filled(GetMessageClass(kind)(), rng)
        given = MessageToDict(request, preserving_proto_field_name=rng.random() < 0.5)
        if kind.fields and rng.random() < 0.8:
            spoil(kind, given, rng)
        ours = outcome(fields.message_of, kind, given)
        assert ours == outcome(fields.parsed_by_protobuf, kind, given), given


def test_a_usual_event_needs_no_parser(monkeypatch):
    monkeypatch.delattr(fields, "parsed_by_protobuf")
    event = {"playerId": "a", "match_id": "m", "points": "-5", "played_at": "1970-01-01T00:01:00Z"}
    [read] = fields.message_of(METHODS["SubmitScores"].input_type, {"events": [event]}).events
    assert (read.player_id, read.match_id, read.points, read.played_at.seconds) == (
        "a",
        "m",
        -5,
        60,
    )


def test_every_time_is_written_as_protobuf_would():
    rng = random.Random(0)
    for _ in range(2_000):
        micros, unit = rng.randrange(-(2**33), 2**34) * 10**6, rng.choice([1, 1000, 10**6])
        entry = pb.Entry()
        entry.achieved_at.FromMicroseconds(
            micros + rng.choice([-1, rng.randrange(10**6)]) * unit % 10**6
        )
        assert json.loads(as_json(entry))["achieved_at"] == entry.achieved_at.ToJsonString()


def read(call, body="{}", query=""):
    """As on a leaderboard without decimals."""
    kind = METHODS[call].input_type
    try:
        return build_request(kind, query.encode(), parse_body(body.encode(), 100))
    except fields.ScoreWithPoint as doubt:
        return doubt.request


def test_a_remembered_url_keeps_nothing_of_its_last_caller():
    kind = METHODS["GetRank"].input_type
    first = build_request(kind, b"neighbors=2", {}, b"a%2Fb", b"ada")
    first.board.period = "changed"
    expected = pb.GetRankRequest(board={"leaderboard": "a/b"}, neighbors=2)
    assert build_request(kind, b"neighbors=2", {}, b"a%2Fb") == expected


def test_text_that_may_be_a_number_of_thousands_is_refused():
    with pytest.raises(InvalidArgument, match="ambiguous"):
        read("SubmitScore", '{"event": {"points": "12.000"}}')
    assert read("SubmitScore", '{"event": {"points": 12.000}}').event.points == 12


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("9007199254740993.0", 2**53 + 1),
        ("9.007199254740993e15", 2**53 + 1),
        ("90071992547409930E-1", 2**53 + 1),
        ("9223372036854775807.000", 2**63 - 1),
        ("-9223372036854775808.0", -(2**63)),
        ("0e999999999", 0),
        ("9007199254740992.5", None),
        ("1.00000000000000000001", None),
        ("-9223372036854775809.0", None),
        ("1e-400", None),
        ("1e999999999", None),
        ("1e9999999999999999999999", None),
        ("NaN", None),
    ],
)
def test_a_whole_number_is_exact_or_refused(text, number, quote):
    for field in ("points", "subscore"):
        body = f'{{"events": [{{"{field}": {quote}{text}{quote}}}]}}'
        if number is None:
            with pytest.raises(InvalidArgument, match=field):
                read("SubmitScores", body)
        else:
            assert getattr(read("SubmitScores", body).events[0], field) == number


def test_every_64_bit_field_is_exact_and_so_is_a_query():
    def places(kind):
        for field in kind.fields:
            if field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64):
                inner = ["9007199254740993.0"]
            elif field.message_type and field.message_type.file.package == "rankband.v1":
                inner = places(field.message_type)
            else:
                continue
            for one in inner:
                yield f'{{"{field.name}": {f"[{one}]" if field.is_repeated else one}}}'

    bodies = [(name, one) for name in METHODS for one in places(METHODS[name].input_type)]
    assert len(bodies) > 4
    for call, body in bodies:
        assert "9007199254740993" in str(read(call, body)), body
    assert read("GetTop", query="limit=1.0e1").limit == 10
    with pytest.raises(InvalidArgument, match="limit takes a whole number"):
        read("GetTop", query="limit=1.00000000000000000001")
    assert read("GetDistribution", '{"top_percents": [0.1]}').top_percents == [0.1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_values_are_counted_before_they_are_parsed_and_text_is_not(encoding):
    texts = {"a": ['",[{' * 500 + "\\", "\u2222,,"] * 20}
    assert parse_body(json.dumps(texts, ensure_ascii=False).encode(encoding), 100) == texts
    for values in ([[]] * 100, ["\\", [0] * 100, "\\"], ["\u2222", *[0] * 100], [""] * 1000):
        with pytest.raises(InvalidArgument, match="more than 100 JSON values"):
            parse_body(json.dumps({"a": values}, ensure_ascii=False).encode(encoding), 100)
