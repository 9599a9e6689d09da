"""The `search` and `list` tools beside `git grep`, in a repository of 50,000 files. Medians of five."""

import asyncio
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from callboard.agents.tools.toolbox import Toolbox, standard_tools
from callboard.protocol.settings import Secrets
from callboard.protocol.tasks import Setup
from callboard.protocol.turns import Access
from callboard.sandbox.checker.pool import Checker
from callboard.sandbox.files.secret_files import closed_paths

FILES = 50_000


def fill(top: Path) -> None:
    for number in range(FILES):
        path = top / f"package{number // 100}" / f"module{number}.py"
        path.parent.mkdir(exist_ok=True)
        body = "".join(
            f"def function_{number}_{line}(value):\n    return value + {line}\n" for line in range(40)
        )
        path.write_text(body + ("# needle\n" if number % 10_000 == 0 else ""))
    subprocess.run(["git", "init", "-q"], cwd=top, check=True)
    subprocess.run(["git", "add", "-A"], cwd=top, check=True)


def median_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(5))


def main() -> None:
    checker = Checker()
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        fill(Path(folder))
        access = Access(folder, "read", secrets=Secrets())
        toolbox = Toolbox(standard_tools(checker), Setup("model"), access, print)

        def call(tool: str, **arguments: object) -> None:
            result = runner.run(toolbox.call(tool, arguments))
            if not result["ok"] or len(result.get("matches", result.get("paths"))) not in (5, FILES):
                raise SystemExit(result["output"])

        grep = partial(
            subprocess.run, ["git", "grep", "-n", "needle"], cwd=folder, capture_output=True, check=True
        )
        rows = {
            "git grep": grep,
            "search": partial(call, "search", pattern="needle"),
            "search, ignoring case": partial(call, "search", pattern="NEEDLE", ignore_case=True),
            "search, with no plain text": partial(call, "search", pattern=r"^\W\s\w{6}$"),
            "list": partial(call, "list"),
            "finding the secret files for a command": partial(closed_paths, access),
        }
        for name, work in rows.items():
            print(f"{name}: {median_seconds(work):.3f} s", flush=True)
        runner.run(checker.close())


if __name__ == "__main__":
    main()
