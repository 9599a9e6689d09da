"""The methods that a `Runtime` and a connection to one have in common."""

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from msgspec.structs import asdict

from ...protocol import control as c
from ...protocol.errors import BadInput
from ...protocol.launch import Cast
from ...protocol.operator_views import ActorView, CapacityView
from ...protocol.questions import Question
from ...protocol.retention import DEFAULT_KEEP, Pruned
from ...protocol.values import plain_json, well_formed
from ...protocol.views.comparison import Comparison
from ...protocol.views.snapshot import Snapshot
from ...storage.comparison import PairedRuns
from ...storage.reader import Reader
from ...workflows.catalog import REVIEW
from ..project.inputs import script_args, workspace_at
from .async_forms import Undoings, async_form, named_after, off_loop, running_loop
from .handle import RunHandle

P = ParamSpec("P")
H = TypeVar("H", bound="HostApi")

PathLike: TypeAlias = str | os.PathLike[str]
_MAX_NAME_CHARS = 200
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LIKE_AN_ID = re.compile(r"last|run-[0-9a-f]{8}[0-9a-f-]*")


def async_handle(
    method: Callable[Concatenate[H, P], RunHandle], new_run: bool = False
) -> Callable[Concatenate[H, P], Coroutine[Any, Any, RunHandle]]:
    """The async form of a method that gives a handle, which then refuses to block the caller's loop."""

    async def form(self: H, /, *args: P.args, **kwargs: P.kwargs) -> RunHandle:
        def stop(run: RunHandle) -> None:
            self.request(c.Steering(run.id, "stop", "The call that started it was cancelled."))

        # With a key, the run may be another caller's too, and a retry finds it.
        orphan = new_run and kwargs.get("key") is None
        call = partial(getattr(self, method.__name__), *args, **kwargs)
        run: RunHandle = await off_loop(call, partial(self.undoings.after, undo=stop) if orphan else None)
        run.loop = running_loop()
        return run

    return named_after(method, form)


def async_start(
    method: Callable[Concatenate[H, P], RunHandle],
) -> Callable[Concatenate[H, P], Coroutine[Any, Any, RunHandle]]:
    """The async form of a method that makes a run. Cancelling stops that run, whose id nobody has."""
    return async_handle(method, new_run=True)


class HostApi(ABC):
    def __init__(self, root: Path) -> None:
        self.root = root
        self._reader = Reader(root)
        self.undoings = Undoings()

    @abstractmethod
    def request(self, request: c.Request) -> Any:
        """Make any request of `callboard.protocol.control`. The other methods are built on this."""

    arequest = async_form(request)

    @abstractmethod
    def _handle(self, run_id: str) -> RunHandle: ...

    def start(
        self,
        target: PathLike | None = None,
        *,
        source: str | None = None,
        manifest: object = None,
        workspace: PathLike | None = None,
        key: str | None = None,
        generated: bool = False,
        **terms: Any,
    ) -> RunHandle:
        """Start the script with this path or name, or the text `source`, and return once it is recorded.

        `key` is an idempotency key: the same key returns the same run. `generated` says that a model wrote
        the script, so it needs approval. `manifest` is a capsule manifest for `source`. See `terms_of` for
        the other keywords. Raises `BadInput` if nothing can run.
        """
        if (target is None) == (source is None):
            raise BadInput("BAD_CALL", "start() takes a script's path or name, or source=, but not both.")
        if manifest is not None and source is None:
            raise BadInput("BAD_CALL", "start() takes manifest= only with source=.")
        request = c.Start(
            terms_of(**terms),
            target=None if target is None else located(target),
            source=source and well_formed(source),
            workspace=None if workspace is None else str(workspace_at(workspace)),
            key=None if key is None else well_formed(str(key)),
            generated=generated,
            manifest=plain_json(manifest, "The manifest"),
        )
        return self._handle(self.request(request))

    astart = async_start(start)

    def start_team(
        self,
        goal: str,
        *,
        lead: str | None = None,
        member: str | None = None,
        leaf: str | None = None,
        workspace: PathLike | None = None,
        key: str | None = None,
        generated: bool = False,
        **terms: Any,
    ) -> RunHandle:
        """Start a team, and return once it is recorded. The other keywords are those of `start`.

        `lead`, `member` and `leaf` each name a function, ACP agent, agent type, tier or model for that role.
        Without one, the role gets the default agent or model. `checks` are commands that must pass before the
        team may finish, such as `[["pytest", "-q"]]`. With `isolated`, it works in a worktree of its own.
        """
        named = {"goal": goal, "lead": lead or "", "member": member or "", "leaf": leaf or ""}
        for name, value in cast("dict[str, object]", named).items():
            if not isinstance(value, str):
                raise BadInput("BAD_CALL", f"{name} must be text. A function is named by its key in agents=.")
        request = c.StartTeam(
            terms_of(**terms),
            well_formed(goal),
            Cast(*(name and well_formed(name) for name in (lead, member, leaf))),
            workspace=None if workspace is None else str(workspace_at(workspace)),
            key=None if key is None else well_formed(str(key)),
            generated=generated,
        )
        return self._handle(self.request(request))

    astart_team = async_start(start_team)

    def rerun(self, id_or_name: str, **terms: Any) -> RunHandle:
        """Run again from the start, reusing no result.

        By a run's id, this executes the source that was stored with that run; by a workflow's name,
        today's file. The args and options are the earlier run's unless they are given.
        """
        return self._handle(self.request(c.Rerun(terms_of(**terms), well_formed(id_or_name))))

    arerun = async_start(rerun)

    def resume(
        self,
        run_id: str,
        *,
        script: PathLike | None = None,
        stored: bool = False,
        redo: Iterable[str] = (),
        only: Iterable[str] | None = None,
        **terms: Any,
    ) -> RunHandle:
        """Resume a run, paying only for new work.

        A paused or interrupted run continues under its own id. After failures or a stop, or with another
        `script`, model or args, a new run is linked to it. A changed file needs `script` or `stored`.

        `redo` and `only` take names, ids and globs of tasks to run again. With `only`, the other tasks keep
        their results although their prompts or model have changed, unless they use a changed answer.
        """
        request = resume_request(run_id, script, stored, redo, terms_of(**terms), only)
        return self._handle(self.request(request).run_id)

    aresume = async_handle(resume)

    def fork(
        self,
        run_id: str,
        *,
        before: str | None = None,
        script: PathLike | None = None,
        stored: bool = False,
        redo: Iterable[str] = (),
        only: Iterable[str] | None = None,
        key: str | None = None,
        **terms: Any,
    ) -> RunHandle:
        """Start a run that reuses this one's results and is independent of it, in worktrees of its own.

        With `before`, a task's id or name, it reuses only what had finished before that task began, and its
        files are as they were then. `key` is as for `start`, and the other keywords as for `resume`.
        """
        request = fork_request(
            resume_request(run_id, script, stored, redo, terms_of(**terms), only), before, key
        )
        return self._handle(self.request(request).run_id)

    afork = async_start(fork)

    def get(self, run_id: str) -> RunHandle:
        """The handle of any run in the root, by its id, a unique prefix of it, its name, or "last"."""
        return self._handle(self._reader.find(run_id))

    aget = async_handle(get)

    def runs(self, limit: int | None = None) -> list[Snapshot]:
        """Brief snapshots of the root's runs, newest first: all, or at most `limit`."""
        return self._reader.runs(None if limit is None else _count(limit, "limit"))

    aruns = async_form(runs)

    def compare(self, a: str | RunHandle, b: str | RunHandle) -> Comparison:
        """Pair two runs' ended tasks by name, and give the answers that differ and each run's totals."""
        return PairedRuns(self._reader, _run_name(a), _run_name(b)).whole()

    acompare = async_form(compare)

    def name_run(self, run_id: str, name: str) -> None:
        """Set a run's `display_name`. The name then stands for its id, as long as no other run has it."""
        self.request(name_request(self._reader.find(run_id), name))

    aname_run = async_form(name_run)

    def delete_run(self, run_id: str, force: bool = False) -> None:
        """Remove a run with its files. Raises `Refusal` if it is live, or a later run resumed it.

        `force` is needed for a run that is interrupted or paused, that has unmerged work, or that resumed
        other runs, which are deleted with it.
        """
        self.request(c.DeleteRun(self._reader.find(run_id), bool(force)))

    adelete_run = async_form(delete_run)

    def prune(
        self, keep: int = DEFAULT_KEEP, older_than: timedelta | float | None = None, dry_run: bool = False
    ) -> Pruned:
        """Remove the ended runs beyond the newest `keep`; with `older_than` (seconds), only those that old.

        It never takes a run that is live, interrupted or paused, that has unmerged work, or that a kept
        run resumed.
        """
        return self.request(prune_request(keep, older_than, dry_run))

    aprune = async_form(prune)

    def questions(self) -> list[Question]:
        """Every run's open questions, oldest first."""
        return self._reader.questions()

    aquestions = async_form(questions)

    def answer(self, question_id: str, value: object) -> None:
        """Answer with text, with data that fits the question's schema, or an approval with a boolean."""
        self.request(c.AnswerQuestion(well_formed(question_id), plain_json(value, "The answer")))

    aanswer = async_form(answer)

    def actors(self) -> list[ActorView]:
        return self.request(c.GetActors())

    aactors = async_form(actors)

    def capacity(self) -> CapacityView:
        return self.request(c.GetCapacity())

    acapacity = async_form(capacity)


def terms_of(
    args: object = None, approved: bool = False, attended: bool | None = None, **options: Any
) -> c.Terms:
    """Build `Terms` from keywords.

    `approved` gives the run any approval that it needs. `attended` says whether a person will answer its
    approvals. `options` override a run's own settings, such as `model` and `permissions`.
    """
    given = {key: value for key, value in options.items() if value is not None}
    return c.Terms(plain_json(given, "The run's options"), script_args(args), approved, attended)


def name_request(run_id: str, name: object) -> c.NameRun:
    text = well_formed(name).strip() if isinstance(name, str) else ""
    if not 0 < len(text) <= _MAX_NAME_CHARS or _CONTROL.search(text):
        raise BadInput("BAD_NAME", f"A run's name is one line of text, of 1 to {_MAX_NAME_CHARS} characters.")
    if _LIKE_AN_ID.fullmatch(text):
        raise BadInput("BAD_NAME", f"'{text}' could be taken for another run. Choose a different name.")
    return c.NameRun(run_id, text)


def prune_request(keep: object, older_than: object, dry_run: bool) -> c.Prune:
    age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
    if age is not None and (isinstance(age, bool) or not isinstance(age, int | float) or not 0 <= age < 1e15):
        raise BadInput("BAD_CALL", "older_than must be a timedelta or a number of seconds, 0 or more.")
    return c.Prune(_count(keep, "keep"), age, bool(dry_run))


def _run_name(run: object) -> str:
    if not isinstance(run, str | RunHandle):
        raise BadInput("BAD_CALL", "Give a run's id, name or handle.")
    return well_formed(run) if isinstance(run, str) else run.id


def _count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise BadInput("BAD_CALL", f"{name} must be a whole number, 0 or more.")
    return min(value, sys.maxsize)


def resume_request(
    run_id: str,
    script: PathLike | None,
    stored: bool,
    redo: Iterable[str],
    terms: c.Terms,
    only: Iterable[str] | None = None,
) -> c.ResumeRun:
    chosen = () if only is None else _patterns(only, "only")
    if only is not None and not chosen:
        # Without it, every task with a changed prompt would run.
        raise BadInput(
            "BAD_CALL", "`only` is empty, so there is nothing to correct. Name a task, or leave it out."
        )
    path = None if script is None else located(script)
    return c.ResumeRun(terms, well_formed(run_id), path, stored, _patterns(redo, "redo"), chosen)


def fork_request(changes: c.ResumeRun, before: object, key: object = None) -> c.ForkRun:
    if before is not None and not isinstance(before, str):
        raise BadInput("BAD_CALL", "before takes one task's name or id, as text.")
    return c.ForkRun(
        **asdict(changes),
        before=before and well_formed(before),
        key=None if key is None else well_formed(str(key)),
    )


def _patterns(given: object, name: str) -> tuple[str, ...]:
    items = (
        tuple(cast("Iterable[object]", given))
        if isinstance(given, Iterable) and not isinstance(given, str)
        else (given,)
    )
    if len(texts := [well_formed(item) for item in items if isinstance(item, str)]) < len(items):
        raise BadInput("BAD_CALL", f"{name} takes tasks' names, ids or globs, as text.")
    return tuple(texts)


def located(target: PathLike) -> str:
    """Make an existing file's path absolute, so that the host finds it. Other targets are unchanged."""
    if callable(target):
        message = (
            "A function cannot be sent to another process. Give it to a Runtime, or save it as a .py file."
        )
        raise BadInput("BAD_CALL", message)
    if target == REVIEW:
        return REVIEW
    path = os.path.expanduser(target)
    return well_formed(
        os.path.abspath(path) if os.path.exists(path) and not os.path.isdir(path) else os.fspath(target)
    )
