"""The tools for one file: read, write and edit."""

import asyncio
import re
from bisect import bisect_left
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.provider_keys import hide_keys, restore_keys
from ...protocol.turns import Access
from ...protocol.values import well_formed
from ...sandbox.files.images import is_image, size_limit
from ...sandbox.files.long_outputs import output_file
from ...sandbox.files.paths import (
    Bounds,
    as_lines,
    read_any,
    read_bytes,
    refuse_oversize_file,
    replace_file,
    text_only,
    writing,
)
from ...sandbox.files.readable import readable_file
from ...sandbox.files.seen_files import SeenFile
from ...sandbox.files.text_forms import in_form_of, is_utf8_text
from ...sandbox.processes.shield import see_through
from .images import image_result
from .nearest import nearest_match
from .typed import PAGE_CHARS, TypedTool

_FilePath = Annotated[str, Meta(description="The file, relative to the workspace.")]


class Read(Struct, frozen=True):
    """Read a text file, or look at an image. A long text comes in parts, with a closing note in brackets on
    how to go on."""

    path: _FilePath
    offset: Annotated[int, Meta(ge=0, description="The line to start at; the first is 1.")] = 1
    limit: Annotated[int, Meta(ge=1, description="The most lines to read.")] | UnsetType = UNSET
    column: Annotated[int, Meta(ge=0, description="Where to start within a very long first line.")] = 1


class Write(Struct, frozen=True):
    """Create a file, with any folders above it, or replace all of it. To change part of a file, use edit.
    It is refused if the file has changed since you read it."""

    path: _FilePath
    content: Annotated[str, Meta(description="The whole text of the file.")]


class Edit(Struct, frozen=True):
    """Replace exact text in a file. It must occur just once, unless replace_all is set, so include enough
    of the lines around it. The file keeps its line endings."""

    path: _FilePath
    old_string: Annotated[str, Meta(min_length=1, description="The text as it is, with its indentation.")]
    new_string: Annotated[str, Meta(description="The text to put in its place.")]
    replace_all: Annotated[bool, Meta(description="Replace every occurrence.")] = False


def _read(call: Read, access: Access) -> dict[str, Json]:
    if kept := output_file(access, call.path) or readable_file(access, call.path):
        data = read_any(kept, call.path, size_limit(kept))
        if is_image(data):
            return _image(call, data)
        return _excerpt(call, hide_keys(as_lines(text_only(data, call.path))))
    bounds = Bounds(access)
    real = bounds.resolve_for_reading(call.path)
    seen = SeenFile(access, bounds.relative(real))
    data = _content(real, call.path)
    if data and is_image(data):
        seen.remember(data)
        return _image(call, data)
    try:
        if data is None:
            raise Refusal("FILE_NOT_FOUND", f"'{call.path}' does not exist.")
        whole = hide_keys(as_lines(text_only(data, call.path)))
    except Refusal:
        seen.remember(data)
        raise
    result = _excerpt(call, whole)
    # A partial read does not refresh the version that an earlier read recorded.
    if result["text"] == whole or not seen.was_read:
        seen.remember(data)
    return result


def _image(call: Read, data: bytes) -> dict[str, Json]:
    # A function can count on these fields in every result that is ok.
    return image_result(data, call.path) | {"text": "", "total_lines": 0, "truncated": False}


def _content(real: str, path: str) -> bytes | None:
    try:
        return read_any(real, path, size_limit(real))
    except Refusal as refusal:
        if refusal.code == "FILE_NOT_FOUND":
            return None
        raise


def _excerpt(call: Read, whole: str) -> dict[str, Json]:
    lines = whole.split("\n")
    total = len(lines) - (lines[-1] == "")
    first, column = max(call.offset, 1), max(call.column, 1)
    if first > max(total, 1):
        raise Refusal("BAD_ARGUMENTS", f"'{call.path}' ends at line {total}, before offset {first}.")
    last = total if call.limit is UNSET else min(total, first + call.limit - 1)
    lines[first - 1] = lines[first - 1][column - 1 :]
    text = "\n".join(lines[first - 1 : last]) + ("\n" if 0 < last < len(lines) else "")

    page = text if len(text) <= PAGE_CHARS else text[: text.rfind("\n", 0, PAGE_CHARS) + 1]
    if not whole:
        output = "[The file is empty.]"
    elif text and not page:
        onward = f"offset={first}, column={column + PAGE_CHARS}"
        output = f"{text[:PAGE_CHARS]}\n[Line {first} of {total} is cut here. Go on with {onward}.]"
    elif page != text or last < total:
        after = first + page.count("\n")
        output = f"{page}[Lines {first}-{after - 1} of {total}. Go on with offset={after}.]"
    else:
        output = text
    return {"ok": True, "output": output, "text": text, "total_lines": total, "truncated": last < total}


def _write(call: Write, access: Access) -> dict[str, Json]:
    bounds = Bounds(access)
    with writing(call.path, bounds) as real:
        seen = SeenFile(access, bounds.relative(real))
        try:
            old = _content(real, call.path)
        except Refusal:
            # A file that is too large to read can still be replaced.
            if seen.was_read:
                raise
            old = None
        if seen.was_read and not seen.is_current(old):
            raise Refusal(
                "FILE_CHANGED",
                f"'{call.path}' has {'been deleted' if old is None else 'changed'} since you read it, so "
                "nothing was written. Read it again, with no offset or limit, and make your change to what "
                "is there now.",
            )
        data = restore_keys(well_formed(call.content), old or b"", call.path).encode()
        if old and is_utf8_text(old):
            data = in_form_of(old, data)
        elif old and (seen.was_read or "\ufffd" in call.content):
            raise _not_utf8(call.path, "writing all of it would change its encoding or lose characters")
        replace_file(real, call.path, data)
        if seen.was_read:
            seen.remember(data)
    return {"ok": True, "output": f"Wrote {len(data):,} bytes to {call.path}.", "bytes": len(data)}


def _edit(call: Edit, access: Access) -> dict[str, Json]:
    count = 0

    def change(data: bytes) -> bytes:
        nonlocal count
        # Bytes, so that a BOM and whatever is not UTF-8 stay as they are.
        old, new = (
            restore_keys(well_formed(text), data, call.path).encode().replace(b"\r\n", b"\n")
            for text in (call.old_string, call.new_string)
        )
        flat = data.replace(b"\r\n", b"\n")
        count = flat.count(old)
        if not (new.isascii() and (count or old.isascii())) and not is_utf8_text(data):
            raise _not_utf8(call.path, "text beyond ASCII cannot be matched or added")
        if not count:
            near = nearest_match(hide_keys(as_lines(data)), call.old_string)
            advice = (
                f"Copy the text exactly. {near}" if near else "Read the file again and copy the text exactly."
            )
            raise Refusal("EDIT_NO_MATCH", f"old_string is not in '{call.path}'. {advice}")
        # `count` misses occurrences that overlap.
        if not call.replace_all and flat.find(old, flat.find(old) + 1) >= 0:
            raise Refusal(
                "EDIT_AMBIGUOUS",
                f"old_string occurs {max(count, 2)} times in '{call.path}'. "
                "Include more of the lines around it, or set replace_all.",
            )
        refuse_oversize_file(len(flat) + count * (len(new) - len(old)), call.path)
        return flat.replace(old, new) if flat == data else _replace_keeping_endings(data, flat, old, new)

    bounds = Bounds(access)
    with writing(call.path, bounds) as real:
        before = read_bytes(real, call.path)
        replace_file(real, call.path, after := change(before))
        # An edit shows the agent no content, so a stale read stays stale.
        if (seen := SeenFile(access, bounds.relative(real))).is_current(before):
            seen.remember(after)
    return {"ok": True, "output": f"Edited {call.path}. Replacements: {count}.", "replacements": count}


def _not_utf8(path: str, consequence: str) -> Refusal:
    return Refusal(
        "NOT_UTF8",
        f"'{path}' is not UTF-8 text, so {consequence}. Nothing was written. "
        "Use edit on its ASCII parts, or a command that knows its encoding.",
    )


def _replace_keeping_endings(data: bytes, flat: bytes, old: bytes, new: bytes) -> bytes:
    """Replace text matched in `flat`, which is `data` with LF for CRLF. New lines take the local ending."""
    crlfs = [match.start() - index for index, match in enumerate(re.finditer(b"\r\n", data))]
    new_crlf = new.replace(b"\n", b"\r\n")
    last_break = data.rfind(b"\n")
    pieces: list[bytes] = []
    done, line_end = 0, -1
    found = flat.find(old)
    while found >= 0:
        start = found + bisect_left(crlfs, found)
        if line_end < start:
            line_end = data.find(b"\n", start) if start <= last_break else last_break
        pieces += data[done:start], new_crlf if data[line_end - 1 : line_end] == b"\r" else new
        found += len(old)
        done = found + bisect_left(crlfs, found)
        found = flat.find(old, found)
    return b"".join([*pieces, data[done:]])


READ = TypedTool("read", "read", Read, lambda call, access: asyncio.to_thread(_read, call, access))
# A thread cannot be cancelled, and no write may land after its turn has ended.
WRITE = TypedTool(
    "write", "write", Write, lambda call, access: see_through(asyncio.to_thread(_write, call, access))
)
EDIT = TypedTool(
    "edit", "write", Edit, lambda call, access: see_through(asyncio.to_thread(_edit, call, access))
)
