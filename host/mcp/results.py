"""What the tools give back: short accounts of runs, and pages of anything longer."""

from collections.abc import Mapping

import msgspec

from ...protocol.base import Json
from ...protocol.catalog import Listing
from ...protocol.errors import BadInput
from ...protocol.fold import TERMINAL
from ...protocol.script_events import Logged
from ...protocol.teams.view import TeamView
from ...protocol.values import as_text, clip
from ...protocol.views.snapshot import Snapshot
from .policy import McpPolicy

PAGE_CHARS = 20_000
_RESULT_CHARS = 8_000
_LINE_CHARS = 200
_FEW = 5


def page(value: object, offset: int = 0, again: str = "Repeat the call") -> str:
    """Text as it is, anything else as JSON."""
    text = as_text(value)
    if not offset and len(text) <= PAGE_CHARS:
        return text
    if offset >= len(text):
        raise BadInput("BAD_CALL", f"offset {offset} is past the end: there are {len(text)} characters.")
    end = min(offset + PAGE_CHARS, len(text))
    more = f"{again} with offset={end} for more." if end < len(text) else "This is the end."
    return f"{text[offset:end]}\n\n[Characters {offset} to {end} of {len(text)}. {more}]"


def catalog(listing: Listing) -> dict[str, Json]:
    entries = [
        _present(
            {
                "name": entry.name,
                "description": entry.description,
                "source": entry.source,
                "execution": entry.execution,
                "argsSchema": entry.args_schema,
                "valid": entry.valid,
                "error": entry.error,
                "shadowedBy": entry.shadowed_by,
            }
        )
        for entry in listing.entries
    ]
    return {"entries": entries, "truncated": listing.truncated}


def row(run: Snapshot) -> dict[str, Json]:
    return _present(
        {
            "runId": run.run_id,
            "name": clip(run.display_name, _LINE_CHARS),
            "kind": "workflow" if run.goal is None else "team",
            "status": run.status,
            "outcome": run.outcome and run.outcome.status,
            "rehearsal": run.rehearsal or None,
            "phase": run.phase and clip(run.phase, _LINE_CHARS),
            "counts": msgspec.to_builtins(run.process.counts),
            "tokens": run.cost.token_usage,
        }
    )


def account(run: Snapshot, policy: McpPolicy) -> dict[str, Json]:
    """Of a full snapshot. It fits a page, whatever the size of the run."""
    errors = (run.outcome and run.outcome.errors) or ()
    told = row(run) | {
        "waitReason": run.wait_reason and clip(run.wait_reason, _LINE_CHARS),
        "error": run.error and clip(run.error, 1500),
        "failedTasks": [clip(f"{e.task_id} {e.name}: {e.message}", _LINE_CHARS) for e in errors[:_FEW]]
        or None,
        "warnings": [clip(each, 2 * _LINE_CHARS) for each in (run.warnings or ())[:_FEW]] or None,
        "questions": [
            {"id": each.id, "kind": each.kind, "text": clip(each.text, _LINE_CHARS)}
            for each in (run.questions or ())[:_FEW]
        ]
        or None,
        "artifacts": [clip(each.name, _LINE_CHARS) for each in (run.artifacts or ())[:_FEW]] or None,
        "next": _way_on(run, policy),
    }
    told = _present(told)
    if run.status != "completed":
        return told
    if len(msgspec.json.encode(run.result)) <= _RESULT_CHARS:
        return told | {"result": run.result}
    text = as_text(run.result)
    rest = f"The result has {len(text)} characters. workflow_manage(action='result') gives it in pages."
    return told | {"resultStart": text[: _RESULT_CHARS // 4], "next": rest}


def log_line(logged: Logged) -> dict[str, Json]:
    return {"message": logged.message} | ({} if logged.data is msgspec.UNSET else {"data": logged.data})


def _way_on(run: Snapshot, policy: McpPolicy) -> str | None:
    if run.questions:
        question, command = run.questions[0], policy.command
        return (
            f"It waits for the person. Ask them to run `{command} questions` in {policy.workspace}, then"
            f" `{command} answer {question.id} {'TEXT' if question.kind == 'ask' else 'yes'}`. Do not run"
            " these yourself. Then call workflow_manage(action='wait')."
        )
    if run.paused_for == "budget":
        return f"It has reached its limit. {policy.how_to_raise(run.run_id)}"
    if run.paused_for == "stalled":
        return (
            "The team cannot go on by itself. team_inspect shows why. Say what to do with team_instruct and"
            " then call workflow_manage(action='resume'), or end it with workflow_manage(action='stop')."
        )
    if run.status == "denied":
        return "The person did not approve it. Ask them what to change before you try again."
    if run.status == "running":
        return "It goes on in the background. workflow_manage(action='wait') waits for it."
    if run.status not in TERMINAL:
        return "workflow_manage(action='resume-run') goes on with it."
    if run.outcome and run.outcome.status != "completed":
        return "workflow_manage's 'tasks' and 'task' show what happened; 'resume-run' keeps finished work."
    return None


def team(view: TeamView) -> dict[str, Json]:
    return {
        "goal": clip(view.goal, 1000),
        "members": [
            _present({"name": m.name, "phase": m.phase, "paused": m.paused or None, "wait": m.wait})
            | {"lastText": clip(m.last_text, _LINE_CHARS)}
            for m in view.members
        ],
        "works": [
            _present({"workId": w.work_id, "title": w.title, "owner": w.owner, "state": w.state})
            | _present({"wait": w.wait})
            for w in view.works
        ],
    }


def _present(fields: Mapping[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}
