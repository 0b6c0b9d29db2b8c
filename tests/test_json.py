"""Our conversions to and from JSON, against protobuf's own."""

import json
import random

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from rankband.errors import InvalidArgument
from shard_router.http import fields
from shard_router.http.replies import as_json, by_protobuf

from harness import METHODS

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
