"""`doctor --model`: say what the requests may cost, make them, and show each result as it comes."""

import asyncio
from pathlib import Path

from ...agents.model.sdk_warnings import quietly
from ...host.project.inputs import load_settings
from ...protocol.base import Data
from ...protocol.errors import BadInput
from ...protocol.settings import REHEARSAL
from ...protocol.tasks import Usage
from ..render.text import count, say

with quietly():
    from ...agents.model.connect import connect
    from ...agents.model.deprecation import deprecation_notice
    from ...agents.model.probes import MOST_REQUESTS, ProbeResult, Probes


class ModelDiagnosis(Data, frozen=True):
    name: str
    deprecation: str | None
    checks: tuple[ProbeResult, ...]
    requests: int
    usage: Usage | None
    estimate: dict[str, float]


def try_model(name: str, workspace: Path, *, as_json: bool) -> ModelDiagnosis:
    """Probe a model. With `as_json`, progress goes to stderr."""
    return asyncio.run(_try_model(name, workspace, as_json))


async def _try_model(name: str, workspace: Path, err: bool) -> ModelDiagnosis:
    if name == REHEARSAL:
        raise BadInput("BAD_SETTING", "A rehearsal makes no requests. Give --model as PROVIDER:NAME.")
    settings = load_settings(workspace, {})
    with quietly():
        client = connect(name, settings)
    probes = Probes(client)
    results: list[ProbeResult] = []
    try:
        if notice := deprecation_notice(client.name, client.model):
            say(f"Warning: {notice}", err)
        most = probes.most()
        cost = f"{most.cost:.4f} {settings.cost_currency}" if most.cost else "at no known price"
        say(
            f"Making up to {MOST_REQUESTS} small requests to {client.name}. "
            f"They may cost up to {most.tokens:,} tokens, {cost}.",
            err,
        )
        async for result in probes.run():
            results.append(result)
            say(f"{result.status:<8}{result.feature:<19}{result.detail}", err)
            if result.remedy:
                say(f"  Remedy: {result.remedy}", err)
    finally:
        await client.close()
    usage = probes.usage
    used = [f"{usage.total_tokens:,} tokens" if usage else "unknown usage"]
    used += [f"about {amount:.4f} {currency}" for currency, amount in probes.cost.items()]
    say(f"Made {count(probes.requests, 'request')}: {', '.join(used)}.", err)
    return ModelDiagnosis(client.name, notice, tuple(results), probes.requests, usage, probes.cost)
