"""Plans a fork: a new run that reuses a stored run's results, and works in files of its own."""

import dataclasses
from contextlib import suppress

from msgspec.structs import replace

from ...actors.core.worktree_paths import place_in
from ...protocol.control import ForkRun
from ...protocol.errors import BadInput
from ...protocol.launch import Fork, Launch, Options, new_run_id
from ...protocol.retention import Removal
from ...protocol.run_state import RunState
from ...protocol.settings import Settings
from ...protocol.tasks import CHECKOUT, Amount, RecordedFiles, Worktree
from ...protocol.turns import Access
from ...sandbox.git import recording
from ...sandbox.git.worktree_changes import some_names
from ...storage.reader import Reader, find_task
from ..project.run_files import claim_worktrees, relink_worktrees, remove_files
from ..scripts.loader import ResumePlan, ScriptLoader
from .history import END, PastTask, RunHistory, read_history
from .resume import edits_that_stay, memo_of, wanted_launch, with_selection
from .rewind import Rewind

_NEEDS_GIT = (
    "A fork writes only in a git worktree of its own, and {} is not in a git repository with a commit."
)


def plan_fork(
    reader: Reader, loader: ScriptLoader, settings: Settings, request: ForkRun, dry: bool = False
) -> ResumePlan:
    """Unless it is `dry`, this stores as git objects the files that the fork takes as they are now."""
    original = reader.launch(reader.find(request.run_id))
    if original.cast:
        raise BadInput("BAD_CALL", f"{original.run_id} is a team. Only a workflow's run can be forked.")
    wanted, script = wanted_launch(reader, loader, request, live=False)
    earlier = [reader.state(id, long_texts=False) for id in (*original.ancestors, original.run_id)]
    launch = replace(
        with_selection(wanted, request, earlier),
        run_id=new_run_id(),
        origin=script.origin,
        catalog_name=script.name,
        source_run_id=None,
        key=request.key,
        ancestors=(),
        carried=Amount(),
        earlier=None,
    )
    history = read_history(reader, original)
    before = None if request.before is None else _task_named(history, earlier, request.before)
    # `--only` keeps the other tasks' results, so it must keep their edits too.
    chosen = set(() if launch.only else launch.redo)
    redone = {task.id for task in history.tasks.values() if not chosen.isdisjoint((task.id, task.name))}
    rewind = Rewind(history, history.first_attempt(before).started if before else END, redone)
    warnings = [*rewind.warnings(), *(edits_that_stay(launch, earlier) if launch.only and not before else ())]
    if earlier[-1].batches:
        warnings.append("The original keeps its open batches. The fork pays for those requests again.")

    starts = {} if launch.options.rehearsal else dict(rewind.files)
    if not (_may_write(launch.options) or history.records or rewind.checkout_was_edited):
        starts.pop(CHECKOUT, None)
    files = {folder: start for folder, start in starts.items() if isinstance(start, RecordedFiles)}
    if not dry and starts:
        claim_worktrees(reader, original)
        for folder in starts.keys() - files.keys():
            if found := _files_now(reader, loader, settings, original, history, folder):
                files[folder] = found
    if CHECKOUT in starts.keys() - files.keys() and not (dry and recording.may_be_in_git(launch.workspace)):
        launch = _read_only(launch, request, rewind.checkout_was_edited or bool(history.checks), warnings)
    if CHECKOUT in files and (large := files[CHECKOUT].left_out):
        warnings.append(
            f"The fork lacks the untracked files in {some_names(list(large))}: they are too large."
        )

    rewound = rewind.earliest != END and history.records
    fork = Fork(
        run_id=original.run_id,
        script_run_id=original.script_run_id,
        streams=history.streams_before(rewind.cut),
        before=before and before.name,
        files={folder: each for folder, each in files.items() if folder == CHECKOUT or each.has_work},
        head=rewind.head(),
        replies=history.streams_before(rewind.earliest)[-1] if rewound else None,
        checkout_span=(original.fork and original.fork.checkout_span) or rewind.checkout_span(),
        editors=rewind.editors,
        outside_edits=(*(original.fork.outside_edits if original.fork else ()), *rewind.outside_edits()),
    )
    launch = replace(launch, fork=fork, redo=(*launch.redo, *rewind.undone))
    script = dataclasses.replace(script, warnings=(*warnings, *script.warnings))
    return ResumePlan("forked", launch, script, memo_of(reader, launch))


def _task_named(history: RunHistory, earlier: list[RunState], name: str) -> PastTask:
    """A linked run may have ended before it came to the task."""
    for state in reversed(earlier):
        try:
            return history.tasks[find_task(state, name)]
        except BadInput as error:
            if error.code != "UNKNOWN_TASK":
                raise
    return history.tasks[find_task(earlier[-1], name)]


def _may_write(options: Options) -> bool:
    return options.permissions != "read" or bool(options.allow)


def _read_only(launch: Launch, request: ForkRun, needs_to_write: bool, warnings: list[str]) -> Launch:
    """Outside git, a fork does without the permissions that it inherits, if its original never used them."""
    given, cause = request.terms.options, _NEEDS_GIT.format(launch.workspace)
    permissions = given.get("permissions") or ("write" if needs_to_write else "read")
    if permissions != "read" or given.get("allow"):
        raise BadInput("NO_GIT_REPOSITORY", f"{cause} Commit it, or fork with --permissions read.")
    if _may_write(launch.options):
        warnings.append(f"{cause} So this one may only read.")
    return replace(launch, options=replace(launch.options, permissions="read", allow=()))


def _files_now(
    reader: Reader, loader: ScriptLoader, settings: Settings, run: Launch, history: RunHistory, folder: str
) -> RecordedFiles | None:
    """What a resume of the run would find in one of its folders."""
    place = place_in(str(reader.root), run, folder)
    if files := loader.check(recording.read_worktree(run.workspace, place)):
        return files
    last = history.last_record(folder)
    if folder != CHECKOUT:
        return last
    # A fork's copy of the checkout is gone once it is merged, or if it had no work.
    if run.has_own_checkout and last and not last.has_work:
        return last
    access = Access(run.workspace, "read", secrets=settings.secrets, deny=run.deny)
    return loader.check(recording.read_checkout(access))


def make_files(reader: Reader, loader: ScriptLoader, launch: Launch) -> None:
    """Make the worktrees that a new fork starts with, or none of them."""
    assert launch.fork
    made: list[Worktree] = []
    try:
        for folder, files in launch.fork.files.items():
            place = place_in(str(reader.root), launch, folder)
            made.append(Worktree(place.path, place.branch, files.base))
            loader.check(recording.keep(launch.workspace, launch.run_id, files))
            loader.check(recording.make_worktree(launch.workspace, place, files))
    except BaseException:
        with suppress(OSError):
            remove_files(reader.root, Removal(launch.run_id, launch.workspace, tuple(made)))
        raise


def with_own_checkout(
    reader: Reader, loader: ScriptLoader, settings: Settings, launch: Launch, last_run_id: str
) -> Launch:
    """For a fork that is resumed: make its copy of the checkout, if that is gone or is needed only now."""
    assert launch.fork
    place = place_in(str(reader.root), launch, CHECKOUT)
    relink_worktrees(reader.root, launch)
    needed = launch.has_own_checkout or (_may_write(launch.options) and not launch.options.rehearsal)
    if not needed or recording.is_there(place):
        return launch
    last = reader.launch(last_run_id)
    if not (files := _files_now(reader, loader, settings, last, read_history(reader, last), CHECKOUT)):
        raise BadInput("NO_GIT_REPOSITORY", _NEEDS_GIT.format(launch.workspace))
    loader.check(recording.keep(launch.workspace, launch.first_run_id, files))
    loader.check(recording.make_worktree(launch.workspace, place, files))
    fork = launch.fork
    same_start = CHECKOUT in fork.files and fork.files[CHECKOUT].start == files.start
    span = fork.checkout_span if same_start else None
    return replace(launch, fork=replace(fork, files=fork.files | {CHECKOUT: files}, checkout_span=span))
