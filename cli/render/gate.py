"""Formats the evidence of the user's checks of a team as text."""

import shlex

from ...protocol.evidence import Evidence
from ...protocol.teams.gate import GateView, failures
from ...protocol.teams.progress import check_word
from .text import count, duration, one_line

_OUTPUT_LINES = 10
_LISTED = 40


def gate_lines(gate: GateView | None) -> list[str]:
    if gate is None:
        return []
    head = {
        "pending": "not yet passed on a final result",
        "passed": "passed",
        "in-doubt": "passed, but may not have tested the team's code",
        "failed": "FAILED",
        "rehearsed": "not run in a rehearsal",
    }[gate.status]
    refused = f"; the lead was refused {count(gate.refusals, 'time')}" if gate.refusals else ""
    lines = [f"Your checks: {head}{refused}"]
    for argv in gate.checks:
        lines += _check_lines(gate, argv)
    if tests := gate.changed_tests:
        lines.append("Read these changes, to tests or to what configures your checks:")
        lines += [f"  {each.change:8}{one_line(each.path, 1000)}" for each in tests[:_LISTED]]
        lines += [f"  and {len(tests) - _LISTED:,} more, which --json lists"] * (len(tests) > _LISTED)
    return lines


def _check_lines(gate: GateView, argv: tuple[str, ...]) -> list[str]:
    command = f"  {one_line(shlex.join(argv), 500)}"
    first, last = (
        next((e for e in seen if e.argv == argv), None) for seen in (gate.at_start, gate.at_finish)
    )
    if gate.status == "rehearsed" or not (first or last):
        return [command]
    facts = [
        last and f"{check_word(last)}, in {duration(last.ended_at - last.started_at)} ({last.id})",
        first and f"at the start: {check_word(first)}",
    ]
    return [f"{command}: {'; '.join(filter(None, facts))}", *(_output(last) if last else ())]


def _output(evidence: Evidence) -> list[str]:
    """The end of each stream. Of a pass, one line as a rule says how many tests ran."""
    most = _OUTPUT_LINES if failures((evidence,)) else 1
    streams = (each.tail.splitlines() for each in (evidence.stdout, evidence.stderr))
    ends = (line for lines in streams for line in [*filter(str.strip, lines)][-most:])
    return [f"    | {one_line(line, 200)}" for line in ends]
