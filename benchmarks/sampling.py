"""Taking samples in turns, each in a new process, and stating their spread."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
CALLBOARD = Path(sys.executable).with_name("callboard")
PATIENCE_SECONDS = 300

Arm = TypeVar("Arm")
Taken = TypeVar("Taken")
Sample = dict[str, Any]


def spread(figures: Sequence[float], digits: int, unit: str) -> str:
    """The median, then the range."""
    low, median, high = (f"{pick(figures):,.{digits}f}" for pick in (min, statistics.median, max))
    gap = " " if unit[:1].isalpha() else ""
    return f"{median}{gap}{unit} ({low} to {high})"


def in_turns(arms: Iterable[Arm], samples: int, take: Callable[[Arm], Taken]) -> dict[Arm, list[Taken]]:
    """Each round starts with another arm, so that a drift of the machine falls on all alike."""
    taken: dict[Arm, list[Taken]] = {arm: [] for arm in arms}
    order = list(taken)
    for _ in range(samples):
        for arm in order:
            taken[arm].append(take(arm))
        order.append(order.pop(0))
    return taken


@contextmanager
def scratch() -> Generator[Path]:
    with tempfile.TemporaryDirectory(prefix="callboard-bench-") as folder:
        yield Path(folder)


def environment() -> dict[str, str]:
    """None of the user's settings, no telemetry, and bytecode cached as it is in an installed package."""
    dropped = ("CALLBOARD_", "DBOS_", "OPENAI_", "PYTHONDONTWRITEBYTECODE")
    tracing = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | dict.fromkeys(tracing, "false") | {"OTEL_SDK_DISABLED": "true"}


@contextmanager
def spawned(
    *command: object, cwd: Path | None = None, env: Mapping[str, str] | None = None, with_errors: bool = False
) -> Generator[subprocess.Popen[str]]:
    """A process that does not outlive the block. `with_errors` sends its stderr to its stdout."""
    with subprocess.Popen(
        [*map(str, command)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if with_errors else None,
        text=True,
        cwd=cwd,
        env=environment() | dict(env or {}),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process: subprocess.Popen[str]) -> str:
    """Ends its input, and waits for it."""
    try:
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise SystemExit(f"A sample took over {PATIENCE_SECONDS} s: {process.args}") from None
    if process.returncode:
        raise SystemExit(f"A sample failed with status {process.returncode}: {process.args}")
    return output


def figures_of(process: subprocess.Popen[str]) -> Sample:
    return json.loads(output_of(process).splitlines()[-1])


def sample_of(*command: object, env: Mapping[str, str] | None = None) -> Sample:
    """The JSON that a new process prints last."""
    with spawned(*command, env=env) as process:
        return figures_of(process)
