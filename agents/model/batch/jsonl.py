"""Reads a JSONL file as it downloads, holding one line at a time."""

import json
from collections.abc import AsyncGenerator, AsyncIterable
from typing import TypeVar

import msgspec

T = TypeVar("T")


async def read_lines(chunks: AsyncIterable[bytes], shape: type[T]) -> AsyncGenerator[T, None]:
    """The lines that have this shape. Any other is left out, so that it cannot cost the rest."""
    line = bytearray()
    # Not httpx's `aiter_lines`, which also splits at characters that JSON strings may hold.
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            if (read := _read(line + end, shape)) is not None:
                yield read
            line.clear()
        line += rest
    if (read := _read(line, shape)) is not None:
        yield read


def _read(line: bytearray, shape: type[T]) -> T | None:
    try:
        # msgspec's own parser refuses the lone surrogates that models sometimes write.
        return msgspec.convert(json.loads(line.decode(errors="replace")), shape)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
