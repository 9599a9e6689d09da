"""Turns the result of a batched request into what its run records, and a failed one back into its error."""

from msgspec.structs import replace

from ....protocol.turns import Said, Unanswered
from ..client import ModelClient
from ..transcript import entry_of, usage_of
from .records import BatchItem


def outcome_of(item: BatchItem, client: ModelClient, model: str, repair: bool) -> Said | Unanswered:
    detail = item.body.decode(errors="replace")
    if item.outcome != "succeeded":
        return Unanswered(item.outcome, detail)
    try:
        response = client.batches.decode(item)
    except Exception:
        return Unanswered("unreadable", detail)
    usage = usage_of(response)
    price = client.prices.of(usage, batch=True) if usage else None
    return Said(
        replace(entry_of(response, repair=repair), collected=True),
        model,
        usage,
        response.text,
        tuple(call.tool_name for call in response.tool_calls),
        price,
        unpriced=None if price else client.prices.why_unknown(usage),
    )


def error_of(unanswered: Unanswered, client: ModelClient) -> Exception:
    """The exception that a direct request would have raised."""
    assert unanswered.outcome != "rejected"
    outcome = "succeeded" if unanswered.outcome == "unreadable" else unanswered.outcome
    try:
        client.batches.decode(BatchItem("", outcome, unanswered.detail.encode()))
    except Exception as error:
        return error
    return ValueError("The batch's result could not be read")
