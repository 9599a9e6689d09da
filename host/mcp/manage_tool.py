"""`workflow_manage`: looking at runs, steering them, and keeping the catalog."""

import asyncio
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeAlias, get_args

import msgspec
from mcp.server.mcpserver import Context
from msgspec.structs import replace
from pydantic import Field

from ...protocol.catalog import Scope
from ...protocol.errors import BadInput, suggest
from ...protocol.retention import DEFAULT_KEEP
from ...protocol.script_events import Logged
from ...protocol.tasks import TaskStatus
from ...protocol.values import clip, well_formed
from ...protocol.views.results import matches
from ...storage.comparison import PairedRuns
from ...storage.results import result_rows
from ...storage.transcript import task_detail
from ..api.host_api import fork_request, resume_request, terms_of
from ..operations.catalog import Library
from . import results
from .arguments import WAIT_SECONDS, Args, Offset, TaskPatterns, Timeout, Wait, catalog_name
from .author_tool import Drafter
from .elicitation import Person
from .policy import McpPolicy
from .progress import ProgressReporter

Action: TypeAlias = Literal[
    "runs", "show", "wait", "result", "results", "tasks", "task", "source", "logs", "artifact", "compare",
    "pause", "resume", "stop", "rerun", "resume-run", "fork",
    "save", "revise", "rename-saved", "rename-run", "delete-saved", "delete-run", "prune",
]  # fmt: skip
_FOLLOWED = ("wait", "rerun", "resume-run", "fork", "revise")
_READS = ("runs", "show", "result", "tasks", "task", "source", "logs", "artifact")
_TAKES: dict[Action, tuple[str, ...]] = {
    "runs": ("offset",),
    "show": ("target", "offset"),
    "wait": ("target", "wait", "timeout_seconds", "offset"),
    "result": ("target", "offset"),
    "results": ("target", "name", "value", "offset"),
    "tasks": ("target", "offset"),
    "task": ("target", "name", "offset"),
    "source": ("target", "offset"),
    "logs": ("target", "offset"),
    "artifact": ("target", "name", "offset"),
    "compare": ("target", "other", "offset"),
    "pause": ("target",),
    "resume": ("target",),
    "stop": ("target", "value"),
    "rerun": ("target", "args", "wait", "timeout_seconds"),
    "resume-run": ("target", "args", "source", "only", "redo", "wait", "timeout_seconds"),
    "fork": ("target", "before", "args", "source", "only", "redo", "wait", "timeout_seconds"),
    "save": ("target", "name", "scope", "force", "timeout_seconds"),
    "revise": ("target", "value", "args", "wait", "timeout_seconds"),
    "rename-saved": ("target", "name", "scope", "timeout_seconds"),
    "rename-run": ("target", "value"),
    "delete-saved": ("target", "scope", "timeout_seconds"),
    "delete-run": ("target", "force", "timeout_seconds"),
    "prune": ("keep", "older_than_days", "dry_run", "timeout_seconds", "offset"),
}


def _refuse_others(action: Action, **given: object) -> None:
    """Refuse arguments that `action` does not take. Defaults do not count: some clients send them all."""
    if others := [name for name, is_given in given.items() if is_given and name not in _TAKES[action]]:
        raise BadInput(
            "BAD_CALL",
            f"'{action}' does not take {', '.join(others)}, and was not carried out."
            f" It takes {', '.join(_TAKES[action])}.",
        )


@dataclass(frozen=True)
class _Call:
    action: Action
    target: str | None
    name: str | None
    value: str | None
    scope: Scope | None
    force: bool
    source: str | None
    only: list[str] | None
    redo: list[str] | None
    before: str | None
    other: str | None

    def needs(self, argument: Literal["target", "name", "value", "other"]) -> str:
        if not (given := getattr(self, argument)):
            raise BadInput("BAD_CALL", f"The action '{self.action}' needs `{argument}`.")
        return well_formed(given)


@dataclass(frozen=True)
class _Change:
    make: Callable[[], object]
    question: str | None = None
    """Set if the person must agree to it."""
    command: tuple[str, ...] = ()
    """The equivalent CLI command."""


class ManageTool:
    def __init__(
        self, policy: McpPolicy, library: Library, progress: ProgressReporter, drafter: Drafter
    ) -> None:
        self._policy = policy
        self._reader = policy.reader
        self._library = library
        self._progress = progress
        self._drafter = drafter

    async def workflow_manage(
        self,
        context: Context,
        action: Action,
        target: Annotated[
            str | None, Field(description="A runId, a unique prefix or `last`; or a saved workflow's name.")
        ] = None,
        name: Annotated[str | None, Field(description="A new name, or a task's or an artifact's.")] = None,
        value: Annotated[str | None, Field(description="A reason, a new name, a change or a status.")] = None,
        scope: Scope | None = None,
        args: Args = None,
        wait: Wait = False,
        timeout_seconds: Timeout = WAIT_SECONDS,
        force: bool = False,
        keep: Annotated[int, Field(ge=0)] = DEFAULT_KEEP,
        older_than_days: Annotated[float | None, Field(ge=0, le=1e6)] = None,
        dry_run: bool = False,
        offset: Offset = 0,
        source: Annotated[str | None, Field(description="A changed script to go on with.")] = None,
        only: TaskPatterns = None,
        redo: TaskPatterns = None,
        before: Annotated[str | None, Field(description="A task's name or id.")] = None,
        other: Annotated[str | None, Field(description="A second run, named like `target`.")] = None,
    ) -> str:
        """Look at, steer and keep runs (of teams too) and saved workflows. Each action with its arguments:

        Look: runs; show(target); wait(target, timeout_seconds); result(target, offset); tasks(target);
        results(target, name, value, offset) for each ended task's answer, error and cost, optionally only
        those that hold the text `name` or have the status `value`;
        task(target, name) for one agent's conversation; source(target) for a run's or a workflow's script;
        logs(target) for what its script logged; artifact(target, name), or without a name to list them;
        compare(target, other, offset) for the answers that differ between two runs, and what each cost.
        Steer: pause(target); resume(target) lifts a pause; stop(target, value); rerun(target, args, wait)
        starts afresh; resume-run(target, args, source, redo, only, wait) goes on and keeps finished work.
        `redo` runs those tasks again. So does `only`, and the other tasks then keep their results although
        their prompts have changed, unless they use a changed answer. fork(target, before, args, source,
        redo, only, wait) starts an independent run, and leaves the original and the person's files alone.
        It reuses what had finished before the task `before` began, and has the files as they were then.
        Keep: save(target run, name, scope, force to replace); revise(target workflow, value, wait) has a
        model draft a changed script, and saves nothing; rename-saved(target, name, scope);
        rename-run(target, value); delete-saved(target, scope); delete-run(target, force);
        prune(keep, older_than_days, dry_run). Whatever replaces or deletes asks the person first.
        """
        call = _Call(action, target, name, value, scope, force, source, only, redo, before, other)
        person = Person(context, timeout_seconds)
        _refuse_others(
            action,
            target=target,
            name=name,
            value=value,
            scope=scope,
            args=args is not None,
            wait=wait,
            timeout_seconds=timeout_seconds != WAIT_SECONDS,
            force=force,
            keep=keep != DEFAULT_KEEP,
            older_than_days=older_than_days is not None,
            dry_run=dry_run,
            offset=offset,
            source=source,
            only=only,
            redo=redo,
            before=before,
            other=other,
        )
        if action == "prune" and offset and not dry_run:
            raise BadInput("BAD_CALL", "'prune' takes offset only with dry_run, and was not carried out.")
        if action in _FOLLOWED:
            waits = action == "wait"
            return await self._progress.follow(
                person, lambda: self._begin(call, args), wait or waits, for_answers=waits, offset=offset
            )
        if action == "results":
            return await asyncio.to_thread(self._results, call, offset)
        if action == "compare":
            return await asyncio.to_thread(self._compare, call, offset)
        if action in _READS:
            return results.page(await asyncio.to_thread(self._read, call), offset)
        if action == "prune":
            change = await asyncio.to_thread(self._pruning, keep, older_than_days, dry_run)
        else:
            change = await asyncio.to_thread(self._change, call)
        if change.question:
            await person.confirm(change.question, f"{self._policy.command} {shlex.join(change.command)}")
        return results.page(await asyncio.to_thread(change.make), offset)

    def _run(self, call: _Call) -> str:
        """Resolve the target run. Only read-only actions default to the latest."""
        looks = call.action in (*_READS, "results", "wait")
        return self._reader.find(call.target or "last" if looks else call.needs("target"))

    def _begin(self, call: _Call, args: object) -> str:
        match call.action:
            case "rerun":
                return self._policy.rerun(call.needs("target"), args=args).id
            case "resume-run" | "fork":
                return self._resume(call, args)
            case "revise":
                return self._drafter.revise(catalog_name(call.needs("target")), call.needs("value"), args)
            case _:
                return self._run(call)

    def _resume(self, call: _Call, args: object) -> str:
        # Some clients send every default. With a new script, an empty `only` must not run every task.
        only = call.only if call.source else call.only or None
        request = resume_request(self._run(call), None, False, call.redo or (), terms_of(args), only)
        source = well_formed(call.source) if call.source else None
        request = replace(request, source=source)
        if call.action == "fork":
            request = fork_request(request, call.before or None)
        return self._policy.request(request).run_id

    def _read(self, call: _Call) -> object:
        if call.action == "runs":
            return [results.row(run) for run in self._reader.runs()]
        if call.action == "source":
            if (target := well_formed(call.target or "last")) in self._policy.catalog.names():
                return self._library.load(target).source
            return self._reader.launch(self._policy.run_named(target)).source.text
        run_id = self._run(call)
        match call.action:
            case "show":
                return self._progress.account(run_id)
            case "task":
                return task_detail(self._reader, run_id, call.needs("name"))
            case "logs":
                facts = (record.fact for record in self._reader.records(run_id, 0))
                return [results.log_line(fact) for fact in facts if isinstance(fact, Logged)]
            case "artifact":
                return self._artifact(run_id, call.name)
            case "tasks":
                items = self._policy.get(run_id).snapshot().process.items or ()
                return [item for item in items if item.kind == "agent"]
            case _:
                if self._drafter.drafting_of(run_id):
                    raise BadInput("NO_RESULT", f"{run_id} only helps to write a workflow. Use 'wait'.")
                self._policy.refuse_authoring(run_id)
                if (run := self._reader.snapshot(run_id)).status != "completed":
                    raise BadInput("NO_RESULT", f"{run_id} is {run.status}, so it has no result. Use 'show'.")
                return run.result

    def _results(self, call: _Call, offset: int) -> str:
        if (status := call.value or None) not in (None, *(statuses := get_args(TaskStatus))):
            raise BadInput("BAD_CALL", f"For 'results', `value` is a status: {', '.join(statuses)}.")
        rows = result_rows(self._reader, self._run(call))
        return results.rows_page((row for row in rows if matches(row, status, text=call.name or "")), offset)

    def _compare(self, call: _Call, offset: int) -> str:
        return results.comparison_page(
            PairedRuns(self._reader, call.needs("target"), call.needs("other")), offset
        )

    def _artifact(self, run_id: str, name: str | None) -> object:
        paths = self._reader.state(run_id).artifacts
        if not name:
            return list(paths)
        if name not in paths:
            missing = f"{run_id} has no artifact {clip(name, 100)!r}.{suggest(name, paths)}"
            raise BadInput("UNKNOWN_ARTIFACT", f"{missing} Leave out `name` to list them.")
        try:
            return msgspec.json.decode(Path(paths[name]).read_bytes())
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise BadInput("UNKNOWN_ARTIFACT", f"The artifact's file cannot be read: {error}") from None

    def _change(self, call: _Call) -> _Change:
        if call.action in ("rename-saved", "delete-saved"):
            return self._change_of_saved(call)
        run = self._policy.get(self._run(call))
        match call.action:
            case "pause":
                return _Change(lambda: {"accepted": run.pause()})
            case "resume":
                return _Change(lambda: {"accepted": run.resume()})
            case "stop":
                reason = clip(call.value or "Stopped by the calling agent.", 1000)
                return _Change(lambda: {"accepted": run.stop(reason)})
            case "rename-run":
                return _Change(lambda: self._rename_run(run.id, call.needs("value")))
            case "save":
                return self._saving(call, run.id)
            case _:
                return self._deleting(run.id, call.force)

    def _rename_run(self, run_id: str, name: str) -> object:
        self._policy.name_run(run_id, name)
        return results.row(self._reader.brief(run_id))

    def _deleting(self, run_id: str, force: bool) -> _Change:
        def delete() -> object:
            self._policy.delete_run(run_id, force)
            return {"deleted": run_id}

        run = self._reader.brief(run_id)
        question = f"Delete {run_id} ({clip(run.display_name, 100)!r}, {run.status}) for good?"
        if force:
            question += " Its unmerged work and the runs that it resumed go with it."
        return _Change(delete, question, ("delete", "--run", run_id, *["--force"] * force))

    def _saving(self, call: _Call, run_id: str) -> _Change:
        name, scope = call.needs("name"), call.scope or "project"

        def save() -> object:
            path = self._library.save(run_id, name, scope=scope, replace=call.force)
            return {"path": str(path), "remarks": self._library.remarks(path)}

        # A saved name runs without approval, so ask before it can point at a script that the user never saw.
        status, taken = self._reader.brief(run_id).status, self._library.starts(name)
        if status == "completed" and scope == "project" and not (taken or call.force):
            return _Change(save)
        question = f"Save the script of {run_id} ({status}) as the {scope} workflow {clip(name, 100)!r}?"
        question += f" That name now starts {taken}." if taken else ""
        return _Change(save, question, ("save", run_id, name, "--scope", scope, *["--replace"] * call.force))

    def _change_of_saved(self, call: _Call) -> _Change:
        name, scope = catalog_name(call.needs("target")), call.scope or "project"
        self._library.entries(name)
        which, flags = f"the {scope} workflow {name!r}", ("--saved", "--scope", scope)
        if call.action == "delete-saved":
            return _Change(
                lambda: {"deleted": str(self._library.delete(name, scope=scope))},
                f"Delete {which} for good?",
                ("delete", name, *flags),
            )
        new = call.needs("name")
        return _Change(
            lambda: {"path": str(self._library.rename(name, new, scope=scope))},
            f"Rename {which} to {clip(new, 100)!r}?",
            ("rename", name, new, *flags),
        )

    def _pruning(self, keep: int, days: float | None, dry_run: bool) -> _Change:
        age = None if days is None else days * 86_400
        trial = self._policy.prune(keep, age, dry_run=True)
        if dry_run or not trial.candidates:
            return _Change(lambda: trial)
        older = () if days is None else ("--older-than", f"{days:g}d")
        return _Change(
            lambda: self._policy.prune(keep, age),
            f"Delete {len(trial.candidates)} ended runs for good, keeping the newest {keep}?",
            ("prune", "--keep", str(keep), *older),
        )
