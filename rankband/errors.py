"""The errors that callers can meet. Each names the gRPC status that carries it."""

from typing import ClassVar


class RankbandError(Exception):
    status: ClassVar[str] = "INTERNAL"


class InvalidArgument(RankbandError):
    status = "INVALID_ARGUMENT"


class OutOfRange(RankbandError):
    status = "OUT_OF_RANGE"


class NotFound(RankbandError):
    status = "NOT_FOUND"


class UnknownLeaderboard(NotFound):
    pass


class AlreadyExists(RankbandError):
    status = "ALREADY_EXISTS"


class FailedPrecondition(RankbandError):
    status = "FAILED_PRECONDITION"


class Unauthenticated(RankbandError):
    status = "UNAUTHENTICATED"


class PermissionDenied(RankbandError):
    status = "PERMISSION_DENIED"


class ResourceExhausted(RankbandError):
    status = "RESOURCE_EXHAUSTED"


class Overloaded(ResourceExhausted):
    def __init__(self, message: str = "the router is overloaded; retry in a moment") -> None:
        super().__init__(message)


class Aborted(RankbandError):
    status = "ABORTED"


class DataLoss(RankbandError):
    status = "DATA_LOSS"


class Unimplemented(RankbandError):
    status = "UNIMPLEMENTED"


class Unavailable(RankbandError):
    """Cannot tell: a write that ends in this may or may not have been recorded."""

    status = "UNAVAILABLE"


class Merged(RankbandError):
    """For a router, which submits the event again under its player's account."""

    status = "MERGED"


class CohortClosed(RankbandError):
    """For a router, which submits the event again for the period in which it arrived."""

    status = "COHORT_CLOSED"


_BY_STATUS = {kind.status: kind for kind in RankbandError.__subclasses__()}


def error_for(status: str, message: str) -> RankbandError:
    return _BY_STATUS.get(status, RankbandError)(message)


def code_of(error: RankbandError) -> int:
    # Slow to import, and the command's --help needs this module.
    import grpc

    return int(grpc.StatusCode[error.status].value[0])


def quoted(text: str | bytes) -> str:
    """A caller's text for a message: escaped, and short enough for a gRPC trailer."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    return repr(text[:64]) + "…" * (len(text) > 64)
