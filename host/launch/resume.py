"""Plans a resume: do nothing, continue the same run, or start a new run linked to it."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ...actors.core.ledger import use_of, used_by
from ...actors.core.memo import Memo
from ...actors.core.replay import Replay
from ...protocol.control import ForkRun, ResumeRun
from ...protocol.errors import BadInput
from ...protocol.events import Replied
from ...protocol.fold import lose_host
from ...protocol.launch import Launch, new_run_id, with_options
from ...protocol.moves import with_new_paths
from ...protocol.provider_keys import same_but_for_keys
from ...protocol.run_state import TERMINAL, RunState
from ...protocol.scripts import Source
from ...protocol.settings import Settings
from ...sandbox.git.worktree_changes import some_names
from ...storage.reader import Reader
from ...workflows.python.functions import is_function
from ...workflows.resolver import has_changed
from ..project.inputs import workspace_at
from ..project.run_files import vet_worktrees
from ..scripts.loader import LoadedScript, ResumePlan, ScriptLoader
from .correction import selected_by, unknown_task
from .history import inherited_streams, settled_tasks
from .teams import plan_team_resume, resumed_team


def newest_of(reader: Reader, run_id: str) -> str:
    """Return the newest run in this run's chain of linked runs."""
    while later := reader.successor(run_id):
        run_id = later
    return run_id


def wanted_launch(
    reader: Reader, loader: ScriptLoader, request: ResumeRun, live: bool
) -> tuple[Launch, LoadedScript]:
    """The launch of the newest run in the named run's chain, or for a fork its own, with the changes."""
    asked, forking = reader.find(request.run_id), isinstance(request, ForkRun)
    named = reader.launch(asked if forking else newest_of(reader, asked))
    vet_worktrees(reader, named)
    if with_options(named.options, request.terms.options).web and not named.later_tools:
        raise BadInput(
            "BAD_CALL",
            f"{named.run_id} began before Callboard had web tools. Resume it without them, or `rerun --web`.",
        )
    if named.cast:
        return resumed_team(named, request), LoadedScript(named.source, "team", False, ())
    workspace = workspace_at(named.workspace)
    if request.script is not None and request.stored:
        raise BadInput("BAD_CALL", "Give --script or --stored, not both.")
    if request.source is not None:
        script = loader.read(request.source)
    elif request.script is not None:
        script = loader.find(request.script, workspace)
    else:
        if not (request.stored or live):
            _refuse_changed_files(reader, named)
        script = loader.read_stored(reader.launch(asked) if request.stored else named)
    terms = request.terms
    launch = replace(
        named,
        source=script.source,
        generated=named.generated or request.source is not None,
        options=with_options(named.options, terms.options),
        args=named.args if terms.args is UNSET else terms.args,
    )
    if launch.options.rehearsal and not (named.options.rehearsal or forking):
        raise BadInput(
            "BAD_CALL",
            f"{named.run_id} is a real run, and a rehearsal would take its place. Use --dry-run, or"
            " `rerun --model rehearsal`.",
        )
    return launch, script


def _nested_sources(reader: Reader, launch: Launch) -> Iterator[Source]:
    for record in reader.records(launch.run_id) if "workflow" in launch.source.text else ():
        if isinstance(record.fact, Replied) and record.fact.value:
            with suppress(msgspec.ValidationError):
                source = msgspec.convert(record.fact.value, Source)
                yield replace(source, path=source.path and with_new_paths(source.path, launch.moves))


def _refuse_changed_files(reader: Reader, launch: Launch) -> None:
    for source in filter(has_changed, (launch.source, *_nested_sources(reader, launch))):
        raise BadInput(
            "SCRIPT_CHANGED",
            f"{source.file} has changed since {launch.run_id} started. Pass --script {launch.source.file}"
            " to go on with the new text, reusing unchanged tasks' results, or --stored to keep the old.",
        )


def same_work(one: Launch, other: Launch) -> bool:
    """Whether two launches have the same script, args and agents. `other` is the stored one."""

    def work(launch: Launch) -> tuple[object, ...]:
        options = launch.options
        return (
            launch.source.text,
            launch.source.manifest,
            is_function(launch.source),
            launch.args,
            options.model,
            options.default_agent,
            options.tiers,
            options.aliases,
        )

    return same_but_for_keys(work(other), work(one))


def plan_resume(reader: Reader, loader: ScriptLoader, settings: Settings, request: ResumeRun) -> ResumePlan:
    """Decide how to resume a run that is not live. Writes nothing."""
    wanted, script = wanted_launch(reader, loader, request, live=False)
    last = reader.launch(wanted.run_id)
    if last.cast:
        return plan_team_resume(reader, settings, wanted, script)
    nested_edit = request.script is not None and any(map(has_changed, _nested_sources(reader, last)))
    if same_work(wanted, last) and not (request.redo or request.only or nested_edit):
        brief = reader.brief(last.run_id)
        if brief.outcome and brief.outcome.status == "completed":
            return ResumePlan("complete", last, script, Memo())
        # A run that was already ending has an error, and cannot continue.
        if brief.status not in TERMINAL and brief.error is None:
            launch = replace(last, options=wanted.options)
            memo = memo_of(reader, launch)
            records = map(memo.see_own, reader.records(last.run_id, replay=True))
            replay = Replay(records, partial(reader.conversation, last.run_id))
            return ResumePlan("continued", launch, script, memo, replay)
    wanted = replace(wanted, origin=script.origin, catalog_name=script.name)
    earlier = [reader.state(id, long_texts=False) for id in (*last.ancestors, last.run_id)]
    launch = with_selection(_linked_launch(settings, wanted, last, earlier), request, earlier)
    script = dataclasses.replace(script, warnings=(*edits_that_stay(launch, earlier), *script.warnings))
    memo = memo_of(reader, launch)
    memo.batches = earlier[-1].batches
    return ResumePlan("linked", launch, script, memo)


def _linked_launch(settings: Settings, wanted: Launch, last: Launch, earlier: list[RunState]) -> Launch:
    ended = earlier[-1]
    # Count the requests that were in flight too, even if this host was the last to write the run.
    lose_host(ended)
    return replace(
        wanted,
        run_id=new_run_id(),
        source_run_id=None,
        key=None,
        ancestors=(*last.ancestors, last.run_id),
        carried=last.carried + used_by(ended, settings.cost_currency),
        earlier=use_of(earlier),
    )


def edits_that_stay(launch: Launch, earlier: Sequence[RunState]) -> list[str]:
    """A warning, if a task that is to run again may find its first edits in the files."""
    chosen = set(launch.redo)
    names = {
        task.name: None
        for run in (earlier if chosen else ())
        for task in run.tasks.values()
        if not chosen.isdisjoint((task.id, task.name)) and (not task.worktree or task.worktree.name)
        if task.id in run.writers or (task.provider in ("function", "acp") and run.permissions != "read")
    }
    if not names:
        return []
    return [
        f"Whatever {some_names(list(names))} changed the first time is still there, and may be changed twice."
        " `fork --redo` or `fork --before` starts from the files as they were."
    ]


def with_selection(launch: Launch, request: ResumeRun, earlier: Sequence[RunState]) -> Launch:
    """Set which of the earlier runs' tasks run again. `--only` may also name one that has never run."""
    tasks = [task for run in earlier for task in run.tasks.values()] if request.redo or request.only else []
    names, ids = dict.fromkeys(task.name for task in tasks), {task.id for task in tasks}
    redo: list[str] = []
    for pattern in (*request.redo, *request.only):
        if not (found := selected_by(pattern, names, ids)) and pattern in request.redo:
            raise unknown_task("--redo", earlier[-1].run_id, pattern, names)
        redo += found
    return replace(launch, redo=tuple(dict.fromkeys(redo)), only=request.only)


def memo_of(reader: Reader, launch: Launch) -> Memo:
    streams = (reader.records(id, replay=True) for id in launch.ancestors)
    memo = Memo(
        chain(inherited_streams(reader, launch), streams), launch.redo, reader.conversation, bool(launch.only)
    )
    memo.settled = settled_tasks(reader, launch)
    return memo
