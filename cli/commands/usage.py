"""`callboard usage`."""

from pathlib import Path

import click

from ...protocol.tasks import Spend
from ...storage.reader import Reader
from ...storage.spending import spending_of_root, spending_of_run
from ..group import json_option
from ..render.text import count, estimate, say, say_json, short_id, table

_COLUMNS = ("REQUESTS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "ESTIMATE")


@click.command()
@click.argument("run", required=False)
@json_option
@click.pass_obj
def usage(root: Path, run: str | None, as_json: bool) -> None:
    """Show tokens and estimated cost: by run and model, or one RUN's by task and model."""
    reader = Reader(root)
    spending = spending_of_root(reader) if run is None else spending_of_run(reader, reader.find(run))
    total = spending.total
    if as_json:
        say_json(spending)
        return
    if not total.requests:
        say("No model request is recorded.")
        return
    shares = [
        (short_id(each.id), each.name, *_cells(each.spend))
        for each in spending.by_run or spending.by_task or ()
    ]
    say(table(("RUN" if run is None else "TASK", "NAME", *_COLUMNS), shares) + "\n")
    models = [(model, *_cells(spend)) for model, spend in spending.by_model.items()]
    say(table(("MODEL", *_COLUMNS), [*models, ("total", *_cells(total))]))
    if batched := total.batched_requests:
        say(f"{batched:,} of {count(total.requests, 'request')} went in batches, at batch prices.")
    if total.usage and total.usage.web_searches:
        say(f"Web searches by the provider: {total.usage.web_searches:,}. Their fees are part of the cost.")
    if spending.cache_read_share is not None:
        say(_cache_line(spending.cache_read_share, total.cache_savings))
    for number, gap in (
        (total.unmeasured_requests, "reported no usage"),
        (total.unpriced_requests, "had no price"),
    ):
        if number:
            say(f"{count(number, 'request')} {gap}, and so added nothing.")


def _cache_line(share: float, savings: dict[str, float]) -> str:
    effects = " and ".join(
        f"saved {amount:,.4f} {currency}"
        if amount >= 0
        else f"cost {-amount:,.4f} {currency} more than it saved"
        for currency, amount in savings.items()
    )
    return f"{share:.0%} of input was read from the prompt cache{effects and f', which {effects}'}."


def _cells(spend: Spend) -> tuple[str, ...]:
    used = spend.usage
    tokens = (
        (used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens)
        if used
        else ()
    )
    return f"{spend.requests:,}", *([f"{n:,}" for n in tokens] or ["unknown"] * 4), estimate(spend)


COMMANDS = (usage,)
