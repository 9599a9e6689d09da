"""Reading a request's parameters and body, and answering with JSON, a page of items or an error."""

import math
from collections.abc import Sequence
from typing import Annotated, Generic, TypeAlias, TypeVar

import msgspec
from msgspec import Meta
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...protocol.base import Data, Json
from ...protocol.errors import BadInput, CallboardError, HostGone, Refusal, StorageError, problem_and_place
from ...protocol.limits import MAX_REQUEST_BYTES, MIB
from ...protocol.values import clip, parse_json

T = TypeVar("T")
Number: TypeAlias = Annotated[int, Meta(ge=1, le=2**31)]
Offset: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
_EXCERPT_CHARS = 100_000
_NOT_FOUND = {
    f"UNKNOWN_{what}" for what in ("RUN", "TASK", "QUESTION", "MEMBER", "WORK", "ARTIFACT", "REMARK")
}


class Query(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The parameters of a GET."""


class Paged(Query, frozen=True):
    page: Number = 1
    page_size: Annotated[int, Meta(ge=1, le=50)] = 20


class From(Query, frozen=True):
    offset: Offset = 0


class Body(Data, frozen=True, forbid_unknown_fields=True):
    """The JSON body of a POST."""


class Page(Data, Generic[T], frozen=True):
    items: Sequence[T]
    page: int
    pages: int
    total: int


class Excerpt(Data, frozen=True):
    text: str
    size: int
    next: int | None
    """The `offset` of the next excerpt, or None at the end."""


def page_of(items: Sequence[T], wanted: Paged) -> Page[T]:
    start = (wanted.page - 1) * wanted.page_size
    return Page(
        items[start : start + wanted.page_size], wanted.page, pages(len(items), wanted.page_size), len(items)
    )


def pages(total: int, size: int) -> int:
    return max(1, math.ceil(total / size))


def excerpt(value: Json, offset: int = 0) -> Excerpt:
    """One page of a text, or of any other value as indented JSON."""
    text = value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value)).decode()
    end = offset + _EXCERPT_CHARS
    return Excerpt(text[offset:end], len(text), end if end < len(text) else None)


def query_of(request: Request, kind: type[T]) -> T:
    given = {name: value for name, value in request.query_params.items() if name != "token"}
    return _convert(given, kind, "BAD_PARAMETER", "parameter", strict=False)


async def body_of(request: Request, kind: type[T]) -> T:
    data = bytearray()
    try:
        async for chunk in request.stream():
            data += chunk
            if len(data) > MAX_REQUEST_BYTES:
                raise BadInput("BODY_TOO_LARGE", f"The body is larger than {MAX_REQUEST_BYTES // MIB} MiB.")
        text = data.decode("utf-8-sig")
    except ClientDisconnect:
        raise BadInput("BAD_JSON", "The connection ended before the body did.") from None
    except UnicodeDecodeError:
        raise BadInput("NOT_UTF8", "The body is not UTF-8 text.") from None
    return _convert(parse_json(text.strip() or "{}", "The body"), kind, "BAD_FIELD", "field", strict=True)


def _convert(given: Json, kind: type[T], code: str, what: str, strict: bool) -> T:
    try:
        return msgspec.convert(given, kind, strict=strict)
    except msgspec.ValidationError as error:
        problem, place = problem_and_place(error)
        raise BadInput(code, f"Bad {what}{f' `{place}`' if place else ''}: {clip(problem, 300)}.") from None


def as_json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def refusal(status: int, code: str, message: str) -> Response:
    return as_json({"error": {"code": code, "message": message}}, status)


def failure(error: CallboardError) -> Response:
    match error:
        case HostGone() | StorageError():
            status = 503
        case Refusal():
            status = 409
        case _:
            status = 404 if error.code in _NOT_FOUND else 413 if error.code == "BODY_TOO_LARGE" else 400
    return refusal(status, error.code, error.message)
