"""What a team's agents are told of the user's checks."""

import shlex
from textwrap import indent

from ....protocol.evidence import Evidence
from ....protocol.teams.gate import GateState, failures
from ....protocol.turns import Role
from ....protocol.values import clip

_SHOWN_CHARS = 8000


def gate_text(gate: GateState, role: Role) -> str:
    """A section for the role's prompt. Only the lead gets the output of what failed at the start."""
    if not gate.checks:
        return ""
    text = "\n\nThe team can finish only once the user's checks pass."
    text += " They are fixed, and the user sees edits to tests."
    text += " A work may declare one as its check, word for word." * (role == "member")
    for argv in gate.checks:
        text += f"\n- {shlex.join(argv)}"
        if seen := next((each for each in gate.at_start if each.argv == argv), None):
            text += " (failed at the start)" if failures((seen,)) else " (passed at the start)"
            if failures((seen,)) and role == "lead":
                output = f"{seen.stdout.tail.strip()}\n{seen.stderr.tail.strip()}".strip()
                text += "\n" + indent(output or how_it_ended(seen), "  | ", lambda _: True)
    return text


def how_it_ended(evidence: Evidence) -> str:
    ends = {"spawn-error": "could not start", "timeout": "timed out"}
    ended = ends.get(evidence.status, f"exited with code {evidence.exit_code}")
    return f"`{clip(shlex.join(evidence.argv), 200)}` {ended}"


def both_ends(output: str) -> str:
    half = _SHOWN_CHARS // 2
    return output if len(output) <= _SHOWN_CHARS else f"{output[:half]}\n[…]\n{output[-half:]}"
