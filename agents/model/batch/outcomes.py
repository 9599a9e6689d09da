"""Turns the result of a batched request into what its run records, and a failed one back into its error."""

from msgspec import Raw
from msgspec.structs import replace

from ....protocol.tasks import Usage
from ....protocol.turns import Entry, Said, Unanswered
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
        return Unanswered("unreadable", detail, billed=bill_for(client.batches.usage(item), client, model))
    return replace(
        bill_for(usage_of(response), client, model),
        entry=replace(entry_of(response, repair=repair), collected=True),
        text=response.text,
        tools=tuple(call.tool_name for call in response.tool_calls),
    )


def bill_for(usage: Usage | None, client: ModelClient, model: str, warming: bool = False) -> Said:
    """A response with only its usage and price."""
    price = client.prices.of(usage, batch=not warming, warming=warming) if usage else None
    unpriced = None if price else client.prices.why_unknown(usage)
    return Said(Entry(Raw(b"")), model, usage, price=price, unpriced=unpriced)


def error_of(unanswered: Unanswered, client: ModelClient) -> Exception:
    """The exception that a direct request would have raised."""
    assert unanswered.outcome != "rejected"
    outcome = "succeeded" if unanswered.outcome == "unreadable" else unanswered.outcome
    try:
        client.batches.decode(BatchItem("", outcome, unanswered.detail.encode()))
    except Exception as error:
        return error
    return ValueError("The batch's result could not be read")
