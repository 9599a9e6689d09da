"""Adds a breakpoint to a request's body, where pydantic-ai has no way to set one."""

from typing import Any

import msgspec

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


def with_earlier_breakpoint(content: bytes) -> bytes:
    """Repeat the system prompt's breakpoint on the block before it, on any of the three APIs.

    The library sets one, after the last static instruction part. Its way to a second changes the text.
    """
    body = _FIELDS.decode(content)
    field = next(name for name in ("system", "input", "messages") if name in body)
    items = _ITEMS.decode(body[field])
    before: Any = None
    for at, raw in enumerate(items):
        item: Any = msgspec.json.decode(raw)
        if item.get("role") == "user":
            break
        if before and _copy_breakpoint(item, before):
            items[at - 1] = msgspec.Raw(msgspec.json.encode(before))
            return msgspec.json.encode({**body, field: items})
        before = item
    return content


def _copy_breakpoint(source: Any, target: Any) -> bool:
    match source, target:
        case {"cache_control": mark}, _:
            target["cache_control"] = mark
        case {"content": [{"prompt_cache_breakpoint": _} as part]}, {"content": str(text)}:
            target["content"] = [part | {"text": text}]
        case _:
            return False
    return True
