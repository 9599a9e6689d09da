"""Parses the front matter of agent files, skills and rules. Much of what people write there is not YAML."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, cast

from ...protocol.values import well_formed
from ...sandbox.files.paths import as_lines, read_bytes

_MAX_CHARS = 64_000
_FENCE = re.compile(r"^---[ \t\xa0]*$", re.MULTILINE)
_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:", re.MULTILINE)
_LIST_MARK = re.compile(r"^[ \t]*-[ \t]+", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|[ \t])#.*", re.MULTILINE)
_ITEM = re.compile(r"(?:\{[^{}\n]*\}|\([^()\n]*\)|[^,\n])+")
_QUOTES = "\"'\u201c\u201d\u2018\u2019"


class Document(NamedTuple):
    fields: dict[str, object]
    body: str
    has_front_matter: bool


def read(file: Path | str, strict: Collection[str] = ()) -> Document:
    """`parse` a file. This blocks, and raises `Refusal` if it cannot be read as text."""
    return parse(as_lines(read_bytes(os.path.realpath(file), os.path.basename(file))), strict)


def parse(text: str, strict: Collection[str] = ()) -> Document:
    """A value that is not valid YAML is kept as text, unless its key is in `strict`. Raises `ValueError`."""
    parts = _FENCE.split(text, maxsplit=2)
    if len(parts) < 3 or parts[0].strip():
        return Document({}, text.strip(), False)
    if len(parts[1]) > _MAX_CHARS:
        raise ValueError(f"its front matter is longer than {_MAX_CHARS:,} characters.")
    return Document(_fields(parts[1], strict), parts[2].strip(), True)


def names(value: object) -> tuple[str, ...]:
    """The items of a list, or of text with commas or a line for each. `{a,b}` and `(a, b)` stay whole."""
    if isinstance(value, list):
        items = [one_line(each) for each in cast("list[object]", value)]
    else:
        text = _COMMENT.sub("", value if isinstance(value, str) else one_line(value)).strip()
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1]
        items = _ITEM.findall(_LIST_MARK.sub("", text))
    return tuple(filter(None, (well_formed(item).strip().strip(_QUOTES) for item in items)))


def one_line(value: object) -> str:
    """A value as one line of text. A list or a mapping gives none."""
    return "" if isinstance(value, list | dict | None) else well_formed(" ".join(str(value).split()))


def flag(value: object) -> bool:
    return one_line(value).strip(_QUOTES).lower() in ("true", "yes", "on", "1")


def _fields(front: str, strict: Collection[str]) -> dict[str, object]:
    try:
        whole = _yaml(front)
    except ValueError:
        whole = None
    if isinstance(whole, dict):
        return {str(key): value for key, value in cast("dict[object, object]", whole).items()}
    # YAML takes neither tabs nor the no-break spaces that come with text copied from a page.
    _, *pieces = _KEY.split(front.replace("\xa0", " ").expandtabs(2))
    if _COMMENT.sub("", front).strip() and not pieces:
        raise ValueError("its front matter has no `key: value` lines.")
    fields: dict[str, object] = {}
    for key, text in zip(pieces[::2], pieces[1::2], strict=True):
        if key not in fields:
            fields[key] = _value(key, text, key in strict)
    return fields


def _value(key: str, text: str, strict: bool) -> object:
    try:
        # To YAML, a bare * starts an alias.
        value = "*" if text.strip() == "*" else _yaml(text)
    except ValueError as error:
        if strict:
            raise ValueError(f"`{key}` is not valid YAML: {error}.") from None
        return text.strip()
    # As in `description: Use when: needed`.
    is_prose = type(value) is dict and not strict and text.partition("\n")[0].strip()[:1] not in ("", "{")
    return text.strip() if is_prose else cast("object", value)


def _yaml(text: str) -> object:
    import yaml

    try:
        return yaml.safe_load(text)
    except Exception as error:  # Odd input makes PyYAML raise nearly anything.
        raise ValueError(getattr(error, "problem", None) or type(error).__name__) from None
