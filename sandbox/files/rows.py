"""`readRows`: reads a CSV, TSV or JSON Lines file into a list of rows."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePath

from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.limits import MAX_ROWS, MAX_VALUE_BYTES
from ...protocol.scripts import RowsRequest
from ...protocol.turns import Access
from ...protocol.values import clip, plain_json, well_formed
from .paths import Bounds, read_any
from .tables import table_rows

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_rows(request: RowsRequest, access: Access) -> list[Json]:
    path = request.path
    text = _text(read_any(Bounds(access).resolve_for_reading(path), path, MAX_VALUE_BYTES), request)
    if PurePath(path).suffix.lower() in _JSON_SUFFIXES or _LIKE_JSON.match(text):
        if request.delimiter or request.header or request.columns or request.end:
            raise Refusal("BAD_ROWS", f"'{path}' is JSON, for which the only option is `encoding`.")
        found = _json_rows(text, request)
    else:
        found = table_rows(text, request)
    rows: list[Json] = []
    for row in found:
        rows.append(row)
        if len(rows) > MAX_ROWS:
            raise Refusal("FILE_TOO_LARGE", f"'{path}' has more than {MAX_ROWS:,} rows. Split it.")
    return plain_json(rows, f"The list of rows of '{path}'")


def _text(data: bytes, request: RowsRequest) -> str:
    path, encoding = request.path, request.encoding or "utf-8"
    if data.startswith(_SPREADSHEETS):
        raise Refusal("BAD_ROWS", f"'{path}' is a spreadsheet or an archive. Save it as CSV UTF-8.")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(
            "BAD_ROWS",
            f"'{path}', line {line}, is not {encoding} text. Save it as CSV UTF-8, or give the option"
            " `encoding`, such as 'cp1252' for Excel's plain CSV or 'utf-16' for its Unicode text.",
        ) from None
    except (LookupError, ValueError):
        raise Refusal("BAD_ROWS", f"There is no text encoding '{clip(encoding, 40)}'.") from None
    if text.lstrip("\ufeff \r\n").startswith("```"):
        raise Refusal("BAD_ROWS", f"'{path}' starts with a Markdown code fence. Remove the ``` lines.")
    return well_formed(text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _json_rows(text: str, request: RowsRequest) -> Iterator[Json]:
    def integer(digits: str) -> int | str:
        return digits if len(digits) > 15 and abs(int(digits)) >= 2**53 else int(digits)

    def constant(name: str) -> None:
        raise ValueError(f"{name} is not a JSON value")

    decoder = json.JSONDecoder(parse_int=int if request.big_integers else integer, parse_constant=constant)
    # One value after another, so that a row may also be indented over several lines.
    start, at = re.compile(r"[^\s\ufeff]"), 0
    first = True
    while found := start.search(text, at):
        try:
            value, at = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, found.start()) + 1
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise Refusal("BAD_ROWS", f"'{request.path}', line {line}, is not valid JSON: {cause}.") from None
        if first and isinstance(value, list) and not start.search(text, at):
            yield from value
        else:
            yield value
        first = False
