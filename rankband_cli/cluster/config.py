"""A cluster's settings: one TOML file, over which environment variables win."""

import json
import os
import re
import ssl
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from rankband.errors import InvalidArgument
from rankband.ledger.postgres.url import parse_url
from rankband.model.roster import check_label, split_address
from rankband.settings import (
    DEFAULT_GRPC_PORT,
    DEFAULT_HTTP_PORT,
    HOST,
    check_key_text,
    is_loopback,
)
from rankband.tls import client_context
from shard_router.transport.tls import KeyPair

_PREFIX = "RANKBAND_"
_SERVICE_LINK = re.compile(r"(?P<service>\w+?)_(SERVICE_(HOST|PORT(_\w+)?)|PORT(_\d+_\w+)?)")
_POSTGRES_URL = re.compile(r"postgres(ql)?://([^@/?#]*@)?(?P<hosts>[^@/?#]*)(/[^@/?#]*)?(\?.*)?")


def _checked_by(check: Callable[[str, str], object]) -> AfterValidator:
    def validate(value: str | SecretStr) -> str | SecretStr:
        try:
            check("", value.get_secret_value() if isinstance(value, SecretStr) else value)
        except InvalidArgument as error:
            raise ValueError(str(error).strip()) from None
        return value

    return AfterValidator(validate)


def _check_postgres_url(_: str, url: str) -> None:
    """The driver's own complaint could quote a password."""
    parts = _POSTGRES_URL.fullmatch(url)
    host = r"(\[[\w:.]+\]|[\w.%-]*)(:\d{1,5})?"
    if not (parts and re.fullmatch(f"{host}(,{host})*", parts["hosts"], re.ASCII)):
        raise InvalidArgument(
            "must be postgresql://USER@HOST:PORT/DATABASE, with any password percent-encoded"
        )
    parse_url(url)


def _as_list(value: Any) -> Any:
    """An environment variable holds JSON, or items with spaces between."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if re.match(r'\s*\[\s*["{]', value) else value.split()


def _split_at_commas(value: Any) -> Any:
    return value.replace(",", " ") if isinstance(value, str) and '"' not in value else value


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    found = _beside_the_file(path, info)
    if not (found.is_file() and os.access(found, os.R_OK)):
        raise ValueError("is not a file that can be read")
    return found


def _authorities(path: Path) -> Path:
    try:
        client_context(path)
    except ssl.SSLError:
        raise ValueError("holds no PEM certificate") from None
    return path


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / path


def _archive(location: str, info: ValidationInfo) -> str:
    return location if "://" in location else str(_beside_the_file(Path(location), info))


Label = Annotated[str, _checked_by(check_label)]
Address = Annotated[str, _checked_by(split_address)]
Password = Annotated[SecretStr, Field(min_length=1)]
PortNumber = Annotated[int, Field(ge=0, le=65535)]
File = Annotated[Path, AfterValidator(_existing_file)]
Authorities = Annotated[File, AfterValidator(_authorities)]
type Some[T] = Annotated[list[T], Field(min_length=1), BeforeValidator(_as_list)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class _Client(_Section):
    tls: bool = False
    ca: Authorities | None = None

    @model_validator(mode="after")
    def _ca_needs_tls(self) -> Self:
        if self.ca and not self.tls:
            raise ValueError("has ca, which needs tls = true")
        return self


class Listen(_Section):
    host: str = Field(default=HOST, min_length=1)
    grpc_port: PortNumber = DEFAULT_GRPC_PORT
    http_port: PortNumber = DEFAULT_HTTP_PORT
    advertise: Address | None = None
    plain_text: bool = False
    drain_seconds: float = Field(default=1, ge=0, le=600)


class Tls(_Section):
    certificate: File
    key: File
    # What other routers' certificates are checked against.
    ca: Authorities | None = None

    @model_validator(mode="after")
    def _belong_together(self) -> Self:
        try:
            KeyPair(self.certificate, self.key).check()
        except InvalidArgument as error:
            raise ValueError(str(error)) from None
        return self


class LedgerSection(_Section):
    servers: Some[Annotated[SecretStr, _checked_by(_check_postgres_url)]]
    password: Password | None = None

    def revealed(self) -> tuple[list[str], str | None]:
        password = self.password.get_secret_value() if self.password else None
        return [address.get_secret_value() for address in self.servers], password


class ZooKeeperSection(_Client):
    # With commas between, too, as ZooKeeper's own tools have them.
    hosts: Annotated[Some[Address], BeforeValidator(_split_at_commas)]
    user: Label = "rankband"
    password: Password
    root: str = Field("/rankband", pattern=r"^(/[A-Za-z0-9_-]+)+$")
    session_seconds: float = Field(6, ge=1, le=60)


class NodeSection(_Section):
    name: Label
    address: Address
    zone: Label | None = None


class IndexSection(_Client):
    nodes: Some[NodeSection]
    user: str = "default"
    password: Password
    copies: int = Field(2, ge=1, le=5)
    replace_after_seconds: float = Field(10, gt=0)

    @model_validator(mode="after")
    def _nodes_differ(self) -> Self:
        for field in ("name", "address"):
            if len({getattr(node, field) for node in self.nodes}) < len(self.nodes):
                raise ValueError(f"has two nodes with the same {field}")
        return self


class Config(_Section):
    name: Label | None = None
    zone: Label | None = None
    admin_key: Annotated[SecretStr, _checked_by(check_key_text)] | None = None
    archive: Annotated[str, Field(min_length=1), AfterValidator(_archive)]
    listen: Listen = Listen()
    tls: Tls | None = None
    ledger: LedgerSection
    zookeeper: ZooKeeperSection
    index: IndexSection

    def require_safe_listening(self) -> None:
        if not (self.tls or is_loopback(self.listen.host) or self.listen.plain_text):
            raise InvalidArgument(
                f"listen.host is {self.listen.host}, where keys would travel unencrypted:"
                " set tls.certificate and tls.key, or listen.plain_text = true"
            )


def load_config(path: Path | None, environment: Mapping[str, str] = os.environ) -> Config:
    """RANKBAND_INDEX__PASSWORD sets `password` in `[index]`. No message quotes a secret."""
    given: dict[str, Any] = {"ledger": {}, "zookeeper": {}, "index": {}}
    given |= _read(path) if path else {}
    variables: dict[str, str] = {}
    for variable, value in _without_service_links(environment).items():
        section, _, key = variable.removeprefix(_PREFIX).lower().rpartition("__")
        # The others are those of the client commands.
        is_ours = section or key in Config.model_fields or key.split("_")[0] in Config.model_fields
        if variable.startswith(_PREFIX) and value and is_ours:
            table = given.setdefault(section, {}) if section else given
            if isinstance(table, dict):
                table[key] = value
                variables[f"{section}.{key}".lstrip(".")] = variable
    try:
        return Config.model_validate(given, context=path.absolute().parent if path else Path.cwd())
    except ValidationError as error:
        problems = [_describe(problem, variables) for problem in error.errors()]
        raise InvalidArgument("\n  ".join(["the configuration is wrong:", *problems])) from None


def _without_service_links(environment: Mapping[str, str]) -> dict[str, str]:
    """Kubernetes sets variables for each Service, and one may be named rankband-zookeeper."""

    def is_link(variable: str) -> bool:
        found = _SERVICE_LINK.fullmatch(variable)
        return bool(found and f"{found['service']}_SERVICE_HOST" in environment)

    return {name: value for name, value in environment.items() if not is_link(name)}


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidArgument(f"{path} is not valid TOML: {error}") from None


def _describe(problem: Any, variables: Mapping[str, str]) -> str:
    path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])[1:]
    if problem["type"] == "missing":
        variable = _PREFIX + path.upper().replace(".", "__")
        return f"{path} is required" + f"; set it in the file or as {variable}" * ("[" not in path)
    source = variables.get(path.partition("[")[0])
    named = f"{path} (from {source})" if source else path
    if problem["type"] == "extra_forbidden":
        return f"{named} is not a setting"
    if problem["type"] == "value_error":
        return f"{named} {problem['ctx']['error']}"
    return f"{named}: {problem['msg']}"
