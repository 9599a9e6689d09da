"""What model traffic costs the process that runs the agents, beside LangGraph and the OpenAI Agents SDK.

Each sample is a new process, whose agents all run at once. Each reads a 4 KB file at every turn but its last.
Callboard streams its replies; the peers ask for whole ones, which is their default and their fastest.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from row_arguments import add_peers, parse_rows
from sampling import HERE, Sample, figures_of, in_turns, scratch, spawned, spread

SYSTEMS = {"callboard": "Callboard", "langgraph": "LangGraph, durable", "openai-agents": "OpenAI Agents SDK"}
MODELS = {
    "chat": "openai-chat:scripted",
    "responses": "openai:gpt-5.6",
    "anthropic": "anthropic:claude-sonnet-5-5",
}
FIGURES = {  # With their titles, digits and units.
    "requestMs": ("CPU a request", 1, "ms"),
    "seconds": ("time taken", 1, "s"),
    "peakMb": ("peak memory", 0, "MB"),
    "corePercent": ("share of a core", 0, "%"),
}


@dataclass(frozen=True)
class Load:
    agents: int
    turns: int
    chunks: int
    gap: float = 0
    figures: tuple[str, ...] = ("requestMs",)

    def title(self, agents: int) -> str:
        pace = f", {1000 * self.gap:g} ms apart" if self.gap else ""
        return f"{agents} agents of {self.turns} requests, {self.chunks} chunks a reply{pace}"


ROWS = {
    "short": Load(200, 5, 60),
    "long": Load(200, 5, 400),
    "crowd": Load(500, 2, 250, 0.02, ("seconds", "peakMb")),
    "steady": Load(35, 2, 250, 0.02, ("corePercent",)),
    "history": Load(20, 30, 60),
}


def write_notes(folder: Path, turns: int) -> None:
    for turn in range(turns):
        (folder / f"notes-{turn}.txt").write_text(f"Note {turn:03}, on one line of forty characters.\n" * 100)


def pointing_at(url: str) -> dict[str, str]:
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "a-dummy-key-of-a-real-key-s-length")
    return keys | {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}


def sample(python: Path | str, system: str, model: str, load: Load, agents: int) -> Sample:
    serve = (sys.executable, HERE / "traffic_server.py", load.turns, load.chunks, load.gap)
    with scratch() as folder, spawned(*serve) as server:
        assert server.stdout
        url = server.stdout.readline().strip()
        write_notes(folder, load.turns)
        command = (python, HERE / "traffic_agents.py", system, model, agents, load.turns, load.chunks)
        with spawned(*command, cwd=folder, env=pointing_at(url)) as process:
            return figures_of(process)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peers(parser)
    parser.add_argument(
        "--wire", choices=MODELS, default="chat", help="Callboard's format; the peers use chat"
    )
    return parse_rows(parser, ROWS)


def measure(load: Load, agents: int, given: argparse.Namespace) -> dict[str, list[Sample]]:
    def take(system: str) -> Sample:
        if system == "callboard":
            return sample(sys.executable, system, MODELS[given.wire], load, agents)
        return sample(given.peers.absolute(), system, MODELS["chat"], load, agents)

    return in_turns(SYSTEMS if given.peers else ["callboard"], given.samples, take)


def main() -> None:
    given, rows = arguments(), {}
    if not given.json:
        names = [*SYSTEMS.values()][: None if given.peers else 1]
        print(f"| Work | {' | '.join(names)} |\n|---|{'---|' * len(names)}", flush=True)
    for name in dict.fromkeys(given.rows or ROWS):
        load = ROWS[name]
        agents = max(round(load.agents * given.scale), 1)
        rows[name] = taken = measure(load, agents, given)
        for figure in () if given.json else load.figures:
            title, digits, unit = FIGURES[figure]
            cells = (spread([each[figure] for each in samples], digits, unit) for samples in taken.values())
            print(f"| {load.title(agents)}: {title} | {' | '.join(cells)} |", flush=True)
    if given.json:
        print(json.dumps({"wire": given.wire, "scale": given.scale, "rows": rows}, indent=2))


if __name__ == "__main__":
    main()
