"""What fan-outs are billed by a simulated provider, over the least that they could be: [API ...]."""

import json
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from sampling import HERE, scratch

from callboard import Runtime

sys.path.append(str(HERE.parent / "tests"))
billing: Any = import_module("support.billing_server")
models: Any = import_module("support.model_server")
runs: Any = import_module("support.runs")

LATENCY_SECONDS = 0.3
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


def text(label: str, size: int) -> str:
    lines = "".join(f"{label} {n}: name what you checked, and how.\n" for n in range(size // 30))
    return lines[: lines.rindex("\n", 0, size) + 1]


def fan_out(prompts: list[str], **options: object) -> str:
    return f"return parallel({json.dumps(prompts)}.map(prompt => () => agent(prompt, {json.dumps(options)})))"


RUBRIC = text("Criterion", 12_000)
WORKLOADS: dict[str, tuple[str, int]] = {
    "105 short prompts": (fan_out([f"Check entry {n}." for n in range(105)], schema=SCHEMA), 0),
    "105 prompts that share 12 KB": (fan_out([f"{RUBRIC}Check entry {n}." for n in range(105)]), 0),
    "35 worktree agents of four requests": (
        fan_out([f"Review topic {n}." for n in range(35)], isolation="worktree"),
        3,
    ),
    "105 prompts in 7 groups that share 12 KB each": (
        fan_out([f"{text(f'File {n % 7}, line', 12_000)}Check aspect {n}." for n in range(105)]),
        0,
    ),
    "a pipeline of 105 items whose second stage shares 12 KB": (
        "return pipeline([...Array(105).keys()], n => agent(`Check entry ${n}.`),"
        f" (_, n) => agent({json.dumps(RUBRIC)} + `Judge entry ${{n}}.`))",
        0,
    ),
}
"""Each script, and how many files its agents read before they answer."""


def reader_of(files: int) -> Callable[[Any], object]:
    def answer(request: Any) -> object:
        time.sleep(LATENCY_SECONDS)
        step = request.responses
        return models.Call("read", {"path": f"{step}.txt"}) if step < files else '{"ok": true}'

    return answer


def measure(model: str, script: str, files: int) -> float:
    with scratch() as folder, billing.BillingServer(reader_of(files)) as server:
        os.environ.update(server.env)
        parts = {f"{n}.txt": text(f"Part {n}, line", 2000) for n in range(3)}
        runs.make_repository(folder, {"AGENTS.md": text("Rule", 20_000), **parts})
        with Runtime(workspace=folder, model=model) as runtime:
            done = runtime.start(source=runs.dialect(script)).wait()
        if done.status != "completed" or not all(done.result):
            raise SystemExit(f"The run {done.status}: {done.error or 'a task failed'}")
    return server.bill / server.ideal


if __name__ == "__main__":
    apis: list[str] = sys.argv[1:] or ["anthropic", "responses"]
    if unknown := set(apis) - set(billing.CACHING_MODELS):
        raise SystemExit(f"Unknown API {unknown.pop()}. Use {', '.join(billing.CACHING_MODELS)}.")
    print(f"| Fan-out, with a 20 KB `AGENTS.md` | {' | '.join(apis)} |\n|---|{'---|' * len(apis)}")
    for name, workload in WORKLOADS.items():
        ratios = (f"{measure(billing.CACHING_MODELS[api], *workload):.2f}×" for api in apis)
        print(f"| {name} | {' | '.join(ratios)} |", flush=True)
