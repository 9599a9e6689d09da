"""`make demo`: run audit.js over Callboard's own source, and print the report.

With no model, the script's agents are the functions below. The auditor only skims a file's text, so it
makes mistakes; the verifier parses the file, and refutes them.
"""

import argparse
import ast
import re
import sys
from pathlib import Path

from callboard import CallboardError, Runtime, Snapshot, Task

REPOSITORY = Path(__file__).resolve().parent.parent
FOLDERS = ("actors", "agents", "cli", "host", "protocol", "sandbox", "storage", "workflows")
LONG = 40
FOCUS = f"functions of more than {LONG} lines, and broad `except` clauses that drop the error"


def audit(path: Path) -> dict[str, object]:
    lines = path.read_text("utf-8").splitlines()
    findings: list[dict[str, object]] = []
    starts = [number for number, line in enumerate(lines, 1) if re.match(r"\s*(async )?def ", line)]
    for start, following in zip(starts, [*starts[1:], len(lines) + 1], strict=False):
        if following - start > LONG:
            findings.append({"line": start, "claim": f"This function has more than {LONG} lines."})
    for number, line in enumerate(lines, 1):
        if re.search(r"\bexcept( (Base)?Exception\b.*)?:", line):
            findings.append({"line": number, "claim": "This broad `except` drops the error."})
    return {"findings": findings[:10]}


def verify(path: Path, line: int) -> dict[str, object]:
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.lineno == line:
            length = (node.end_lineno or line) - line + 1
            return {"holds": length > LONG, "reason": f"{node.name} has {length} lines."}
        if isinstance(node, ast.ExceptHandler) and node.lineno == line:
            inside = list(ast.walk(node))
            if any(isinstance(each, ast.Raise) for each in inside):
                return {"holds": False, "reason": "The handler raises."}
            if any(isinstance(each, ast.Name) and each.id == node.name for each in inside):
                return {"holds": False, "reason": "The handler uses the error."}
            return {"holds": True, "reason": "The handler neither raises nor looks at the error."}
    return {"holds": False, "reason": "That line is in a comment or a string."}


def inspector(task: Task) -> dict[str, object]:
    job, _, place = task.name.partition(" ")
    if job == "audit":
        return audit(task.workspace / place)
    file, _, line = place.rpartition(":")
    return verify(task.workspace / file, int(line))


def report(done: Snapshot) -> str:
    found, cost = done.result, done.cost
    lines = ["REHEARSAL: these findings are placeholders."] if done.rehearsal else []
    lines.append(f"Audited {found['audited']} files for {FOCUS}.")
    for status in ("confirmed", "refuted", "unverified"):
        lines.append(f"\n{len(found[status])} {status}{':' if found[status] else ''}")
        lines += [f"  {f['file']}:{f['line']}  {f['claim']} {f.get('reason', '')}" for f in found[status]]
    lines += [f"Not audited: {file}" for file in found["notAudited"]]
    tokens = f", {cost.token_usage:,} tokens" if cost.token_usage is not None else ""
    lines.append(
        f"\n{cost.agents_started} agents, {cost.peak_concurrency} at once at most{tokens},"
        f" {cost.wall_clock_duration_ms / 1000:.1f} s. For every task: .venv/bin/callboard show last"
    )
    # A model wrote some of this, and a terminal must not take it for commands.
    return "".join(char if char.isprintable() or char == "\n" else " " for char in "\n".join(lines))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="run the agents on this model instead")
    parser.add_argument("--root", help="where to record the run")
    given = parser.parse_args()
    files = [str(p.relative_to(REPOSITORY)) for f in FOLDERS for p in sorted((REPOSITORY / f).rglob("*.py"))]
    agents = None if given.model else {"inspector": inspector}
    default = None if given.model else "inspector"
    with Runtime(given.root, REPOSITORY, model=given.model, agents=agents, default_agent=default) as runtime:
        run = runtime.start(REPOSITORY / "examples" / "audit.js", args={"files": files, "focus": FOCUS})
        for event in run.events():
            if event.type == "workflow-log":
                print(f"{event.data['message']}…", file=sys.stderr)
        done = run.wait()
    if done.status != "completed":
        raise SystemExit(f"The audit {done.status}: {done.error}")
    print(report(done))
    return 3 if done.process.counts.failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CallboardError as error:
        sys.exit(f"Error: {error}")
