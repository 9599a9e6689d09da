"""A task in a worktree of its own, on a worker without the host's disk.

Its changes reach the host before the tool results that mention them. So whatever conversation is stored,
the host has the files that go with it.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

import msgspec
from msgspec.structs import replace

from ....actors.child.decisions import with_worktree_note
from ....protocol.base import Json
from ....protocol.cluster import travel as t
from ....protocol.cluster.messages import TELL_OWNER, FromChild, ToOwner
from ....protocol.errors import Refusal
from ....protocol.messages import (
    Assignment,
    BaselineTaken,
    Checked,
    ChildEnded,
    ChildNews,
    ChildReported,
    EditsSaved,
)
from ....protocol.settings import WorktreeSettings
from ....protocol.tasks import WorktreePath
from ....protocol.turns import Access, Entry, Remarked, Said
from ....sandbox.commands.background import commands_of
from ....sandbox.files.paths import Bounds
from ....sandbox.git import worktrees
from ....sandbox.git.worktree_changes import some_names
from ....sandbox.git.worktree_state import Captured, capture, restore, starting_state, state_at, write_pack
from ....sandbox.working_copy.setup import WorkingCopy, open_working_copy
from .bundles import BundleCache
from .mirror import Mirror, SentProvisions
from .visit import READ_TOOLS, Arrival, TravelVisit
from .waiting import in_thread


class WorktreeVisit(TravelVisit):
    _fresh: t.WorktreeState
    """Its state after the set-up."""
    _saved: t.WorktreeState

    def __init__(
        self,
        arrival: Arrival,
        assignment: Assignment,
        place: WorktreePath,
        mirror: Mirror,
        bundles: BundleCache,
    ) -> None:
        turn, at = assignment.turn, assignment.worktree_note_at
        if at is not None:
            turn = replace(turn, prompt=with_worktree_note(turn.prompt, at, turn.access.workspace))
        self._home_path, self._mirror, self._bundles = place.path, mirror, bundles
        self._place = place = replace(place, path=str(arrival.folder / "tree" / Path(place.path).name))
        moved = replace(assignment, turn=turn, place=place, worktree_note_at=None)
        super().__init__(arrival, moved, replace(turn.access, workspace=str(mirror.git.top)))
        self._copy: WorkingCopy | None = None
        self._stranded: str | None = None
        self._on_host: tuple[str, ...] = ()
        """Objects that the host has."""
        self._host_base = ""
        self._written: set[str] = set()
        """The paths that `write` and `edit` were called with."""
        self._may_change = bool(turn.history)
        """Whether the calls or checks since the model's last response can change files."""
        self._whole = True
        self._too_large: tuple[str, ...] = ()

    async def open_worktree(self, access: Access, settings: WorktreeSettings) -> WorkingCopy:
        try:
            return await self._open(access, settings)
        except Refusal as refusal:
            # The host has all that the task has done, so it can go on there.
            if refusal.code in (t.CANNOT_TRAVEL, "GIT_FAILED"):
                self._stranded = refusal.message
            raise

    async def _open(self, access: Access, settings: WorktreeSettings) -> WorkingCopy:
        sent = await self._peer.call(t.OPEN_WORKTREE, self._child)
        project, git, self._host_base = sent.project, self._mirror.git, sent.base
        await self._mirror.update(project)
        if project.commit != sent.base and self.assignment.baseline is not None:
            await self._mirror.stand_in(project.commit, sent.base)
        access = replace(access, workspace=str(git.top / project.workspace))
        copy = await open_working_copy(access, self._place, settings, project.commit, SentProvisions(project))
        self._fresh = self._saved = await in_thread(starting_state, copy.worktree)
        self._on_host = (project.commit,)
        if sent.earlier:
            state, bundle = sent.earlier
            # With no work so far, this set-up's result stands.
            if state.tip != project.commit or state.start or await in_thread(self._has_files, state):
                await self._bundles.fetch_own(git, bundle, project.bundle)
                await in_thread(restore, copy.worktree, self._fresh, state)
                self._saved, self._on_host = state, (project.commit, *state.objects)
        self._copy = copy
        self._written.update(_written_paths(self.assignment.turn.history))
        return replace(copy, warnings=(*copy.warnings, *self._missing_dependencies(copy, project)))

    def _has_files(self, state: t.WorktreeState) -> bool:
        return state != state_at(self._mirror.git, state.tip)

    def _missing_dependencies(self, copy: WorkingCopy, project: t.Project) -> Iterator[str]:
        turn, view = self.assignment.turn, copy.access.worktree
        checks = turn.setup.verification and turn.setup.verification.checks
        if not view or not (checks or turn.access.permissions == "shell" or turn.access.allow):
            return
        absent = (name for name in project.dependencies if not os.path.exists(Path(view.path, name)))
        if missing := [name for name in absent if name not in view.borrowed]:
            yield (
                f"Worktrees on other machines lack the dependencies in {some_names(missing)}, since ignored"
                " folders do not travel. Install them with worktree.setup, or on each node at the same path."
            )

    async def outgoing(self, message: ToOwner) -> Sequence[ToOwner]:
        match message:
            case ChildEnded():
                await self._save(for_good=message.status != "interrupted")
                message = await self._end(message)
            case ChildReported(report=Said() as said) if said.model:
                self._may_change = not READ_TOOLS.issuperset(said.tools)
                if "write" in said.tools or "edit" in said.tools:
                    self._written.update(_written_paths([said.entry]))
            case ChildReported(report=Said()) if self._may_change or self._has_background_commands:
                await self._save()
            case ChildReported(report=Checked(evidence)):
                self._may_change = True
                doubt = evidence.doubt and self._at_home(evidence.doubt)
                evidence = replace(evidence, cwd=self._at_home(evidence.cwd), doubt=doubt)
                message = replace(message, report=Checked(evidence))
            case ChildReported(report=BaselineTaken(baseline)) if self._copy:
                moved = _with_head(baseline, self._copy.worktree.base, self._host_base)
                message = replace(message, report=BaselineTaken(moved))
            case _:
                pass
        return await super().outgoing(message)

    @property
    def _has_background_commands(self) -> bool:
        """If so, files may have changed whatever the model called."""
        commands = self._copy and commands_of(self._copy.access)
        return bool(commands and commands.started)

    async def cut_short(self, end: ChildEnded) -> ChildEnded:
        return await self._end(end)

    async def _save(self, for_good: bool = False) -> None:
        """Send the host what has changed. `for_good` says that the task is over."""
        if not (copy := self._copy):
            return
        try:
            state, too_large, whole, passing = await self._capture(copy, for_good)
            # The owner must never take the host's files for whole when they are not.
            if self._whole and not whole:
                self._report(EditsSaved(False))
            # A task that starts again would take a passing state for the project.
            if state != self._saved and (for_good or not passing):
                await self._send(state)
        except (Refusal, OSError) as error:
            why = error.message if isinstance(error, Refusal) else str(error)
            message = f"Its last changes could not be brought back from its worker: {why}"
            raise Refusal("WORK_NOT_SAVED", message) from None
        if whole and not self._whole:
            self._report(EditsSaved(True))
        if too_large and too_large != self._too_large:
            names = some_names(list(too_large))
            self._report(Remarked(f"The ignored files in {names} are too large to bring back from a worker."))
        elif for_good and not (whole or too_large):
            turn = self.assignment.turn
            self._report(
                Remarked(
                    f"{turn.name} ({turn.task_id}) left something that cannot be brought back from a worker,"
                    " such as a stash, an unfinished rebase or a nested repository's history."
                )
            )
        self._whole, self._too_large = whole, too_large

    async def _capture(self, copy: WorkingCopy, for_good: bool) -> Captured:
        # The Child of a task that is being stopped may be removing the worktree, if that has no changes.
        async with worktrees.locked(Path(self._place.path)):
            if not await in_thread(os.path.exists, self._place.path):
                return Captured(self._fresh, (), True)
            written = await in_thread(self._resolve_written, copy.access)
            try:
                return await in_thread(capture, self._mirror.git, copy.worktree, written)
            except (Refusal, OSError):
                if for_good or not self._has_background_commands:
                    raise
                # A background command may have removed a file as git read it. The next save makes up for it.
                return Captured(self._saved, self._too_large, False)

    async def _send(self, state: t.WorktreeState) -> None:
        pack = self._arrival.folder / "work.pack"
        await in_thread(write_pack, self._mirror.git, state.objects, self._on_host, pack)
        await self._upload(pack)
        await self._peer.call(t.SAVE_WORK, t.SavedWork(self._child, state))
        self._saved, self._on_host = state, (self._on_host[0], *state.objects)

    def _report(self, news: ChildNews) -> None:
        """It reaches the task's owner ahead of the message that is on its way out."""
        report = ChildReported(self.assignment.turn.task_id, news)
        self._peer.notify(TELL_OWNER, FromChild(self._child, report))

    def _resolve_written(self, access: Access) -> list[str]:
        bounds, found = Bounds(access), list[str]()
        for path in self._written:
            with suppress(Refusal, ValueError):
                found.append(str(Path(bounds.resolve(path)).relative_to(self._place.path)))
        return found

    async def _end(self, end: ChildEnded) -> ChildEnded:
        kept = await self._peer.call(t.CLOSE_WORKTREE, t.WorktreeEnd(self._child, end.worktree is not None))
        if self._stranded and end.status == "failed":
            return ChildEnded(end.task_id, "interrupted", reason=self._stranded, stranded=True)
        return replace(end, worktree=kept.worktree, reason=end.reason and self._at_home(end.reason))

    def _at_home(self, text: str) -> str:
        return text.replace(self._place.path, self._home_path)

    async def close(self) -> None:
        top = str(self._mirror.git.top)
        with suppress(Refusal, OSError):
            if worktree := await worktrees.find(top, self._place.path, self._place.branch):
                await worktrees.remove(top, worktree)
        await super().close()


def _with_head(baseline: Json, old: str, new: str) -> Json:
    """A baseline names its commit, which on a worker may be a stand-in."""
    known = cast("dict[str, Json]", baseline)
    return known | {"head": new} if known.get("head") == old else known


def _written_paths(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        for part in msgspec.json.decode(entry.message)["parts"]:
            if part["part_kind"] == "tool-call" and part["tool_name"] in ("write", "edit"):
                # A model's arguments may be anything.
                with suppress(msgspec.DecodeError, TypeError, KeyError):
                    arguments = part["args"]
                    yield str(
                        (msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments)["path"]
                    )
