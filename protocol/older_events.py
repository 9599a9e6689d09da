"""Fallbacks for stored runs from before their events had typed fields. Nothing else reads our own messages.

The texts here are those that were stored, so they stay as they are when today's wording changes.
"""

from .events import RunLimit

_REFUSED = "A call was refused: "


def limit_named_in(wait_reason: str) -> RunLimit:
    """In place of `RunPaused.limit`."""
    if "--max-agents" in wait_reason:
        return "maxAgents"
    return "maxCost" if "--max-cost" in wait_reason else "maxTokens"


def error_quoted_in(warning: str) -> str | None:
    """In place of `Warned.error`."""
    return warning.removeprefix(_REFUSED) if warning.startswith(_REFUSED) else None
