"""Writes result rows as JSON Lines or CSV, a chunk of text at a time."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from typing import TypeAlias, cast

import msgspec

from ..protocol.base import Json
from ..protocol.errors import CallboardError
from ..protocol.limits import MIB
from ..protocol.tasks import Usage
from ..protocol.views.results import ResultRow

FieldPath: TypeAlias = tuple[str, ...]

_CHUNK_CHARS = 64 * 1024
_MOST_FIELDS = 200
"""Models choose the keys of an open schema, so each row could bring new ones."""
_FIXED = ResultRow.__struct_encode_fields__
_STRUCTURED, _USAGE = _FIXED.index("structured"), _FIXED.index("usage")
_TOKENS = Usage.__struct_encode_fields__
_AS_THEY_ARE = frozenset[type]((int, type(None)))
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\ufeff]*+(?!-\d+(\.\d+)?\Z)[=+\-@＝＋－＠]")


def jsonl_chunks(rows: Iterable[ResultRow]) -> Iterator[str]:
    chunk, encoder = bytearray(), msgspec.json.Encoder()
    for row in rows:
        encoder.encode_into(row, chunk, -1)
        chunk += b"\n"
        if len(chunk) > _CHUNK_CHARS:
            yield chunk.decode()
            chunk.clear()
    yield chunk.decode()


class FieldColumns:
    """The columns for the structured answers of some rows. Nested objects give names like `address.city`."""

    def __init__(self, most: int = _MOST_FIELDS) -> None:
        self._most = most
        self._has_values: dict[FieldPath, bool] = {}

    def add(self, structured: Json) -> None:
        for path, value in self._fields(structured).items():
            self._has_values[path] = self._has_values.get(path) or value is not None

    def names(self) -> dict[FieldPath, str]:
        """Each column's name. A field that is named like a row's own column gets the prefix `structured.`."""
        parents = {path[:length] for path in self._has_values for length in range(1, len(path))}
        taken, names = {"", *_FIXED, *_TOKENS}, dict[FieldPath, str]()
        for path, has_values in self._has_values.items():
            if has_values or path not in parents:
                name = ".".join(path)
                while name in taken:
                    name = f"structured.{name}"
                names[path] = name if path else "structured"
                taken.add(name)
        return names

    def values(self, structured: Json, paths: Iterable[FieldPath]) -> list[Json]:
        """The cells of an answer that was added, in the columns that `names` gave."""
        return list(map(self._fields(structured).get, paths))

    def _fields(self, structured: Json) -> dict[FieldPath, Json]:
        """An answer that is no object, or that has too many new fields, stays whole under the empty path."""
        fields: dict[FieldPath, Json] = {}
        if structured is not None:
            _flatten(structured, (), fields)
        new = len(fields.keys() - self._has_values.keys())
        return {(): structured} if new and len(self._has_values) + new > self._most else fields


def _flatten(value: Json, path: FieldPath, fields: dict[FieldPath, Json]) -> None:
    if isinstance(value, dict) and value:
        for key, inner in cast("dict[str, Json]", value).items():
            _flatten(inner, (*path, key), fields)
    else:
        fields[path] = value


def csv_chunks(rows: Iterable[ResultRow], delimiter: str = ",") -> Iterator[str]:
    """The header depends on all the rows, so they first go to a temporary file."""
    columns, text = FieldColumns(), io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    with tempfile.SpooledTemporaryFile(8 * MIB) as spool:
        try:
            for row in rows:
                columns.add(row.structured)
                spool.write(msgspec.json.encode(row) + b"\n")
            spool.seek(0)
        except OSError as error:
            message = f"Cannot write a temporary file for the CSV: {error.strerror}. Set TMPDIR."
            raise CallboardError("IO_ERROR", message) from None
        names = columns.names()
        writer.writerow(_cells(_FIXED, names.values(), _TOKENS))
        for row in map(msgspec.json.Decoder(ResultRow).decode, spool):
            tokens = msgspec.structs.astuple(row.usage) if row.usage else [None] * len(_TOKENS)
            fields = columns.values(row.structured, names)
            writer.writerow(_cells(msgspec.structs.astuple(row), fields, tokens))
            if text.tell() > _CHUNK_CHARS:
                yield text.getvalue()
                text.seek(0)
                text.truncate()
    yield text.getvalue()


def _cells(own: tuple[Json, ...], fields: Iterable[Json], tokens: Iterable[Json]) -> list[object]:
    values = (*own[:_STRUCTURED], *fields, *own[_STRUCTURED + 1 : _USAGE], *tokens, *own[_USAGE + 1 :])
    return [value if type(value) in _AS_THEY_ARE else _cell(value) for value in values]


def _cell(value: Json) -> str:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading apostrophe."""
    if not isinstance(value, str):
        return msgspec.json.encode(value).decode()
    return value if value[:1].isalnum() or not _FORMULA.match(value) else f"'{value}"
