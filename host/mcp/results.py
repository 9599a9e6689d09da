"""Results of the MCP tools: short summaries of runs, and pages of anything longer."""

import shlex
from collections.abc import Iterable, Mapping
from itertools import chain, islice, starmap

import msgspec

from ...protocol.base import Json
from ...protocol.catalog import Listing
from ...protocol.errors import BadInput
from ...protocol.script_events import Logged
from ...protocol.teams.gate import GateView
from ...protocol.teams.view import TeamView
from ...protocol.values import as_text, clip, clip_with_note
from ...protocol.views import next_step as steps
from ...protocol.views.comparison import ChangedTask
from ...protocol.views.results import ResultRow
from ...protocol.views.snapshot import Snapshot
from ...storage.comparison import PairedRuns, TaskDigest
from .policy import McpPolicy

PAGE_CHARS = 20_000
_RESULT_CHARS = 8_000
_FIELD_CHARS = 3_000
_LINE_CHARS = 200
_FEW = 5
_AFTER_A_FAILURE = (
    "workflow_manage's 'tasks' and 'task' show what happened; 'resume-run' keeps finished work."
)
_BY_STATUS = {
    "denied": "The person did not approve it. Ask them what to change before you try again.",
    "running": "It goes on in the background. workflow_manage(action='wait') waits for it.",
}


def page(value: object, offset: int = 0, again: str = "Repeat the call") -> str:
    """One page of a text, or of any other value as JSON."""
    text = as_text(value)
    if not offset and len(text) <= PAGE_CHARS:
        return text
    if offset >= len(text):
        raise BadInput("BAD_CALL", f"offset {offset} is past the end: there are {len(text)} characters.")
    end = min(offset + PAGE_CHARS, len(text))
    more = f"{again} with offset={end} for more." if end < len(text) else "This is the end."
    return f"{text[offset:end]}\n\n[Characters {offset} to {end} of {len(text)}. {more}]"


def rows_page(rows: Iterable[ResultRow], offset: int) -> str:
    """As many whole rows as fit a page. `offset` counts rows, so that a live run's pages stay as they are."""
    return _filled({}, map(_brief_result, islice(rows, min(offset, 2**31), None)), offset)


def comparison_page(paired: PairedRuns, offset: int) -> str:
    """The totals, and a row for each task that differs. `offset` counts those rows."""

    def difference(a: TaskDigest | None, b: TaskDigest | None) -> dict[str, Json]:
        old, new = (task and paired.row(task) for task in (a, b))
        fields = {
            "name": next(clip(row.name, _LINE_CHARS) for row in (new, old) if row),
            "a": old and {"taskId": old.task_id, "status": old.status},
            "b": new and {"taskId": new.task_id, "status": new.status},
            "diff": old and new and clip_with_note(ChangedTask.of(old, new).diff, _FIELD_CHARS),
        }
        return _present(fields)

    pairs = chain(paired.changed, ((a, None) for a in paired.only_a), ((None, b) for b in paired.only_b))
    counts = {"changed": len(paired.changed), "onlyA": len(paired.only_a), "onlyB": len(paired.only_b)}
    rows = starmap(difference, islice(pairs, min(offset, 2**31), None))
    return _filled(msgspec.to_builtins(paired.summary) | counts, rows, offset)


def _filled(head: dict[str, Json], rows: Iterable[dict[str, Json]], offset: int) -> str:
    shown: list[dict[str, Json]] = []
    size = len(as_text(head))
    for each in rows:
        size += len(as_text(each)) + 1
        if shown and size > PAGE_CHARS - _LINE_CHARS:
            more = f"Repeat the call with offset={offset + len(shown)} for more."
            return as_text(head | {"rows": shown, "next": more})
        shown.append(each)
    return as_text(head | {"rows": shown})


def _brief_result(result: ResultRow) -> dict[str, Json]:
    """Without what is absent, or the text that a structured answer was read from."""
    dropped = ("startedAt", "endedAt", "order", *["text"] * (result.structured is not None))
    fields: dict[str, Json] = {}
    for name, value in msgspec.to_builtins(result).items():
        if name not in dropped and value is not None and (value is not False or name == "structured"):
            long = len(text := as_text(value)) > _FIELD_CHARS
            fields[name] = clip(text, _FIELD_CHARS) if long else value
            if long:
                fields["cut"] = "workflow_manage(action='task') gives it whole."
    return fields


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
            "forkedFromRunId": run.forked_from_run_id,
            "phase": run.phase and clip(run.phase, _LINE_CHARS),
            "counts": msgspec.to_builtins(run.process.counts),
            "tokens": run.cost.token_usage,
            "teamId": run.team_id,
            "workId": run.work_id,
        }
    )


def account(run: Snapshot, policy: McpPolicy) -> dict[str, Json]:
    """Summarise a full snapshot. The summary fits one page, whatever the size of the run."""
    errors = (run.outcome and run.outcome.errors) or ()
    total, lost = run.cost.with_earlier_runs, run.cost.unreported
    told = row(run) | {
        "tokensWithEarlierRuns": total.tokens if total else None,
        "requestsCutOff": lost.requests if lost and lost.requests else None,
        "waitReason": run.wait_reason and clip(run.wait_reason, 2 * _LINE_CHARS),
        "batches": msgspec.to_builtins(run.batches and run.batches[:_FEW]),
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
        "next": _next_step_text(run, policy),
    }
    told = _present(told)
    if run.status != "completed":
        return told
    if len(msgspec.json.encode(run.result)) <= _RESULT_CHARS:
        return told | {"result": run.result}
    text = as_text(run.result)
    rest = f"The result has {len(text)} characters. workflow_manage(action='result') gives it in pages."
    return told | {
        "resultStart": text[: _RESULT_CHARS // 4],
        "next": f"{rest} {told.get('next', '')}".strip(),
    }


def log_line(logged: Logged) -> dict[str, Json]:
    return {"message": logged.message} | ({} if logged.data is msgspec.UNSET else {"data": logged.data})


def _next_step_text(run: Snapshot, policy: McpPolicy) -> str | None:
    command = policy.command
    match run.next_step:
        case steps.AnswerQuestions():
            assert run.questions
            question = run.questions[0]
            return (
                f"It waits for the person. Ask them to run `{command} questions` in {policy.workspace}, then"
                f" `{command} answer {question.id} {'TEXT' if question.kind == 'ask' else 'yes'}`. Do not run"
                " these yourself. Then call workflow_manage(action='wait')."
            )
        case steps.RaiseLimit():
            return f"It has reached its limit. {policy.how_to_raise(run.run_id)}"
        case steps.InstructTeam():
            return (
                "The team cannot go on by itself. team_inspect shows why. Say what to do with team_instruct"
                " and then call workflow_manage(action='resume'), or end it with"
                " workflow_manage(action='stop')."
            )
        case steps.AwaitProvider():
            return "Once its provider takes requests again, workflow_manage(action='resume-run') goes on."
        case steps.GrantPermissions(permissions):
            return (
                f"{_AFTER_A_FAILURE} Some tools were refused. Only the person can allow them:"
                f" `{command} resume {run.run_id} --permissions {permissions}`."
            )
        case steps.ResumeWork() if run.batches:
            return (
                "Its batches go on at the provider. workflow_manage(action='resume-run') collects them"
                " without paying again."
            )
        case steps.ResumeWork():
            return (
                _AFTER_A_FAILURE if run.outcome else "workflow_manage(action='resume-run') goes on with it."
            )
        case steps.MergeChanges():
            return (
                f"Its changes wait in worktrees. The person can read them with `{command} diff {run.run_id}`,"
                f" and take them with `{command} merge {run.run_id}`."
            )
        case None if run.team_id and run.status in ("paused", "interrupted"):
            return f"It goes on when its team, {run.team_id}, does."
        case None if run.batches and run.status == "running":
            return "It waits for a batch, which can take a day. Tell the person, and look again later."
        case None:
            return _BY_STATUS.get(run.status)


def team(view: TeamView) -> dict[str, Json]:
    return {
        "goal": clip(view.goal, 1000),
        "members": [
            _present({"name": m.name, "phase": m.phase, "paused": m.paused or None, "wait": m.wait})
            | {"status": m.status, "lastText": clip(m.last_text, _LINE_CHARS)}
            for m in view.members
        ],
        "works": [
            _present({"workId": w.work_id, "title": w.title, "owner": w.owner, "state": w.state})
            | _present({"status": w.status, "wait": w.wait, "blocks": w.blocks or None})
            | _present({"workflowRunId": w.workflow_run_id})
            | _present({"checkChanges": [clip(each.text, 1000) for each in w.check_changes] or None})
            for w in view.works
        ],
    } | _present({"gate": view.gate and _gate(view.gate)})


def _gate(gate: GateView) -> dict[str, Json]:
    tests = [f"{each.path} ({each.change})" for each in gate.changed_tests]
    return {"checks": [*map(shlex.join, gate.checks)], "status": gate.status, "changedTests": tests[:100]}


def _present(fields: Mapping[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}
