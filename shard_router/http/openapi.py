"""The OpenAPI description, made from the routes and the protos, and a page that shows it."""

from collections.abc import Container
from importlib.metadata import version
from typing import Any

import orjson
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from rankband.model.access import Role
from rankband.v1.comments import COMMENTS
from shard_router.api import Api
from shard_router.http.examples import Fields, examples_of
from shard_router.http.messages import JSON, Request, Response, text_type
from shard_router.http.requests import PATH_FIELDS, parameters_of
from shard_router.http.routes import HttpRoute, routes_of
from shard_router.http.routing import Route

Schema = dict[str, Any]

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Rankband API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/assets/swagger-ui.css">
<div id="page"></div>
<script src="docs/assets/swagger-ui-bundle.js"></script>
<script src="static/docs.js"></script>
</html>
"""
_ABOUT = """\
Give a key under **Authorize**; only reads of a public leaderboard need none. Then send the examples
of `CreateLeaderboard`, which make the leaderboards that the others name, or put in your own names.
Each request's and reply's fields are explained under **Schema**.

Scores are int64, and so are strings in replies. Requests may give them as numbers.
"""
_SCALARS: dict[int, Schema] = {
    FieldDescriptor.CPPTYPE_STRING: {"type": "string"},
    FieldDescriptor.CPPTYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.CPPTYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.CPPTYPE_INT32: {"type": "integer"},
    FieldDescriptor.CPPTYPE_UINT32: {"type": "integer", "minimum": 0},
    FieldDescriptor.CPPTYPE_INT64: {"type": "string", "format": "int64"},
    FieldDescriptor.CPPTYPE_UINT64: {"type": "string", "format": "uint64"},
}
_WELL_KNOWN: dict[str, Schema] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "example": "900s"},
    "google.protobuf.FieldMask": {"type": "string", "example": "ties,public"},
}
_ERROR_FIELDS = {
    "code": {"type": "integer"},
    "status": {"type": "string"},
    "message": {"type": "string"},
}
_ERROR = {
    "type": "object",
    "properties": {"error": {"type": "object", "properties": _ERROR_FIELDS}},
}


def documentation_routes(api: Api) -> list[Route]:
    async def description(_: Request) -> Response:
        return Response(200, JSON, orjson.dumps(_Description(api).whole()))

    async def page(_: Request) -> Response:
        return Response(200, text_type("html"), _PAGE.encode())

    return [Route("GET", "/openapi.json", description), Route("GET", "/docs", page)]


class _Description:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._schemas: dict[str, Schema] = {"Error": _ERROR}

    def whole(self) -> Schema:
        paths: dict[str, Schema] = {}
        for route in routes_of(self._api):
            paths.setdefault(route.path, {})[route.verb.lower()] = self._operation(route)
        return {
            "openapi": "3.0.3",
            "info": {"title": "Rankband", "version": version("rankband"), "description": _ABOUT},
            "paths": paths,
            "components": {
                "schemas": self._schemas,
                "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
            },
        }

    def _operation(self, route: HttpRoute) -> Schema:
        names = [route.call, "SubmitScores"] if route.call == "SubmitScore" else [route.call]
        calls, role = (
            [self._api.methods[name].descriptor for name in names],
            self._api.methods[route.call].least_role,
        )
        in_path = {
            field: name for name, field in PATH_FIELDS.items() if f"{{{name}}}" in route.path
        }
        kind = "text/event-stream" if calls[0].server_streaming else "application/json"
        examples = examples_of(route.call, calls[0].input_type)
        first_example = next(iter(examples.values()))
        operation = {
            "operationId": f"{route.verb.lower()}{route.call}",
            "summary": route.summary or route.call,
            "description": "\n\n".join(COMMENTS.get(call.full_name, "") for call in calls),
            "tags": [f"{role.name.lower()} key" if role else "reads"],
            "security": [{"key": []}, {}] if role is Role.NONE else [{"key": []}],
            "parameters": [
                self._parameter(field, in_path.get(name), first_example)
                for name, field in parameters_of(calls[0].input_type).items()
                if name in in_path or route.verb == "GET"
            ],
            "responses": {
                "200": {
                    "description": "The reply.",
                    **self._content([c.output_type for c in calls], kind),
                },
                "default": {
                    "description": "An error.",
                    "content": {"application/json": {"schema": _reference("Error")}},
                },
            },
        }
        if route.verb == "POST":
            bodies = {
                title: {"value": _without(example, in_path)} for title, example in examples.items()
            }
            requests = [call.input_type for call in calls]
            operation["requestBody"] = self._content(requests, examples=bodies)
        return operation

    def _parameter(self, field: FieldDescriptor, in_path: str | None, example: Fields) -> Schema:
        place = {"in": "path", "required": True} if in_path else {"in": "query"}
        parameter = {"name": in_path or field.name, **place, "schema": self._type_of(field)}
        if value := (example | example.get("board", {})).get(field.name):
            parameter["example"] = value
        return parameter | _comment_on(field)

    def _content(
        self, messages: list[Descriptor], kind: str = "application/json", **more: Schema
    ) -> Schema:
        schemas = list(map(self._message, messages))
        schema = {"anyOf": schemas} if schemas[1:] else schemas[0]
        return {"content": {kind: {"schema": schema, **more}}}

    def _message(self, message: Descriptor) -> Schema:
        if message.full_name in _WELL_KNOWN:
            return _WELL_KNOWN[message.full_name]
        name = message.full_name.removeprefix("rankband.v1.")
        properties = {field.name: self._field(field) for field in message.fields}
        self._schemas[name] = {"type": "object", "properties": properties, **_comment_on(message)}
        return _reference(name)

    def _field(self, field: FieldDescriptor) -> Schema:
        schema, comment = self._type_of(field), _comment_on(field)
        # OpenAPI 3.0 ignores whatever stands beside a reference.
        return ({"allOf": [schema]} if comment and "$ref" in schema else schema) | comment

    def _type_of(self, field: FieldDescriptor) -> Schema:
        if field.message_type:
            schema = self._message(field.message_type)
        elif field.enum_type:
            schema = {"type": "string", "enum": [value.name for value in field.enum_type.values]}
        else:
            schema = _SCALARS[field.cpp_type]
        return {"type": "array", "items": schema} if field.is_repeated else schema


def _comment_on(part: Descriptor | FieldDescriptor) -> Schema:
    """From the protos. A field's goes on with those of its enum."""
    lines = [COMMENTS.get(part.full_name)]
    if isinstance(part, FieldDescriptor) and (enum := part.enum_type):
        lines.append(COMMENTS.get(enum.full_name))
        for value in enum.values:
            if comment := COMMENTS.get(f"{enum.full_name}.{value.name}"):
                lines.append(f"`{value.name}`: {comment}")
    return {"description": text} if (text := "\n\n".join(filter(None, lines))) else {}


def _without(example: Fields, in_path: Container[str]) -> Fields:
    """What is left for the body."""
    left = {
        name: _without(value, in_path) if name == "board" else value
        for name, value in example.items()
    }
    return {name: value for name, value in left.items() if value and name not in in_path}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
