"""Python functions that play the agents of audit.js, so that the demo needs no model.

The auditor only skims a file's text, so it makes mistakes; the verifier parses the file, and refutes them.
"""

import ast
import re
from pathlib import Path

from callboard import Task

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
            reason = f"{node.name} has {length} lines."
            return {"holds": length > LONG, "reason": reason, "severity": min(length, 100)}
        if isinstance(node, ast.ExceptHandler) and node.lineno == line:
            inside = list(ast.walk(node))
            if any(isinstance(each, ast.Raise) for each in inside):
                return {"holds": False, "reason": "The handler raises."}
            if any(isinstance(each, ast.Name) and each.id == node.name for each in inside):
                return {"holds": False, "reason": "The handler uses the error."}
            return {"holds": True, "reason": "It is neither raised nor read.", "severity": 70}
    return {"holds": False, "reason": "That line is in a comment or a string."}


def inspector(task: Task) -> dict[str, object]:
    step, _, place = task.name.partition(" ")
    if step == "audit":
        return audit(task.workspace / place)
    file, _, line = place.rpartition(":")
    return verify(task.workspace / file, int(line))
