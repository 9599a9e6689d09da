"""Cuts a batched request down to one that only writes its shared text to the prompt cache.

The requests of a batch start together, so on a cold cache each pays to write what they share. One direct
request beforehand lets them read it instead. Only explicit breakpoints up to the end of the prompt count:
a conversation's later messages are its own.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias, cast

Body: TypeAlias = dict[str, Any]

_LEAST_OUTPUT_TOKENS = 16
"""OpenAI rejects a lower limit."""
_PLACEHOLDER = {"role": "user", "content": "Reply with OK."}


def anthropic_warmers(body: Body) -> Iterator[Body]:
    """A request for each breakpoint, shortest first. It writes for an hour, since a batch may start late."""
    # A limit of 0 is rejected with a schema, and a schema is part of what is cached.
    rest = body | {"max_tokens": int("format" in body.get("output_config", ()))}
    rest.pop("cache_control", None)
    # A thinking budget must fit under the limit. Without it, only the tools and system prompt would match.
    budgeted = body.get("thinking", {}).get("type") == "enabled"
    if budgeted:
        del rest["thinking"]
    if "tools" in body:
        rest["tools"] = _for_an_hour(body["tools"])
    system = _for_an_hour(_blocks(body.get("system")))
    for blocks in _up_to_each("cache_control", system):
        yield rest | {"system": blocks, "messages": [_PLACEHOLDER]}
    if system:
        rest["system"] = system
    if not budgeted:
        for blocks in _up_to_each("cache_control", _for_an_hour(_blocks(body["messages"][0]["content"]))):
            yield rest | {"messages": [{"role": "user", "content": blocks}]}


def openai_warmers(body: Body) -> Iterator[Body]:
    """A request for each breakpoint, shortest first. Models that take none write to their cache for free."""
    options = body.get("prompt_cache_options", {}) | {"mode": "explicit"}
    if "input" in body:
        key, options["prewarm"] = "input", True
        rest = body | {"max_output_tokens": _LEAST_OUTPUT_TOKENS}
    else:
        key = "messages"
        rest = body | {
            "max_tokens" if "max_tokens" in body else "max_completion_tokens": _LEAST_OUTPUT_TOKENS
        }
    for at, message in enumerate(body[key]):
        for blocks in _up_to_each("prompt_cache_breakpoint", _blocks(message.get("content"))):
            messages = [*body[key][:at], message | {"content": blocks}, _PLACEHOLDER]
            yield rest | {key: messages, "prompt_cache_options": options}
        if message.get("role") == "user":
            return


def _blocks(content: object) -> list[Body]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return cast("list[Body]", content or [])


def _up_to_each(mark: str, blocks: list[Body]) -> list[list[Body]]:
    return [blocks[:end] for end, block in enumerate(blocks, 1) if mark in block]


def _for_an_hour(blocks: list[Body]) -> list[Body]:
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    return [block | hour if "cache_control" in block else block for block in blocks]
