"""Makes and removes the git worktrees of isolated children."""

import asyncio
import os
import shutil
from collections.abc import Generator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from pathlib import Path, PurePath
from weakref import WeakValueDictionary

from ...protocol.errors import Refusal
from ...protocol.limits import MIB
from ...protocol.tasks import Worktree
from ...protocol.values import clip
from ..processes import process_locks
from ..processes.run import Finished, run_command
from ..processes.shield import see_through
from .plumbing import Git
from .worktree_changes import discard, is_untouched
from .worktree_start import notes_folder

_GIT_SECONDS = 600
_UNFINISHED = "callboard-unfinished"
_locks: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, Path], asyncio.Lock] = WeakValueDictionary()


async def vet(workspace: str) -> None:
    """Refuse a workspace that no worktree can be made from."""
    try:
        inside, *head = (
            await _git(workspace, "rev-parse", "--is-inside-work-tree", "--revs-only", "HEAD")
        ).split()
    except Refusal as refusal:
        reason = refusal.message
    else:
        if inside == "true" and head:
            await _refuse_clash(workspace, "callboard")
            return
        reason = "It has no commit yet." if inside == "true" else "It has no work tree."
    raise Refusal(
        "NO_GIT_REPOSITORY",
        f"Worktree isolation needs {workspace} to be in a git repository with a commit. {reason}",
    )


async def in_work_tree(workspace: str) -> bool:
    try:
        return (await _git(workspace, "rev-parse", "--is-inside-work-tree")).strip() == "true"
    except Refusal:
        return False


async def _refuse_clash(workspace: str, prefix: str) -> None:
    """Git cannot have both a branch and branches under its name."""
    ref = f"refs/heads/{prefix}"
    if await _git(workspace, "for-each-ref", "--count=1", "--format=%(refname)", ref) == ref:
        raise Refusal(
            "WORKTREE_FAILED",
            f"Worktrees need branches under '{prefix}/', which git forbids while a branch is named"
            f" '{prefix}'. Rename it: git branch -m {prefix} {prefix}-work",
        )


async def dirty_note(workspace: str) -> str | None:
    """Say so if the checkout has changes that a worktree, which starts from HEAD, will not have."""
    try:
        status = await _git(
            workspace, "--no-optional-locks", "status", "--porcelain", "--untracked-files=normal"
        )
    except Refusal:
        return "The checkout could not be compared with HEAD; worktrees will not see any uncommitted changes."
    names = [clip(line[3:], 100) for line in status.splitlines()]
    if not names:
        return None
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return (
        f"The checkout has uncommitted changes, which worktrees will not see: {', '.join(names[:3])}{more}."
    )


async def find(workspace: str, path: str, branch: str, base: str | None = None) -> Worktree | None:
    """Find what is left of a worktree, even if only its branch. `base` is used if the branch is gone."""
    if await _tip(workspace, branch):
        return Worktree(path, branch, await _origin(workspace, branch))
    if not await asyncio.to_thread(os.path.lexists, Path(path, ".git")):
        return None
    head = await _git_in(Path(path), "rev-parse", "--verify", "HEAD") if base is None else base
    return Worktree(path, branch, base or await _git(workspace, "merge-base", "HEAD", head))


async def create(workspace: str, path: str, branch: str, start: str = "HEAD") -> tuple[Worktree, bool]:
    """Make a worktree on a new branch, or go on with what an earlier call left. Call it while `locked`.

    It says whether its files are new. They are made anew by each call until `mark_whole`.
    """
    folder, store = Path(workspace, path), await _store(workspace)
    async with locked(store):
        whole = await see_through(asyncio.to_thread(_keep_or_clear, store, folder))
        if await _tip(workspace, branch):
            base = await _origin(workspace, branch)
            where = ("--", str(folder), branch)
        else:
            for prefix in PurePath(branch).parents[:-1]:
                await _refuse_clash(workspace, str(prefix))
            base = await _git(workspace, "rev-parse", "--verify", f"{start}^{{commit}}")
            where = ("-b", branch, "--", str(folder), base)
        if not whole:
            await _git(workspace, "worktree", "add", "--quiet", "--no-checkout", *where)
    if not whole:
        with _refusing(folder):
            (await asyncio.to_thread(notes_folder, folder)).with_name(_UNFINISHED).touch()
        # The slow checkout runs outside the lock, so that it delays no other worktree.
        await _git_in(folder, "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
    return Worktree(str(folder), branch, base), not whole


def is_whole(folder: Path) -> bool:
    return _is_finished(notes_folder(folder).parent)


def _is_finished(record: Path) -> bool:
    return (record / "index").exists() and not (record / _UNFINISHED).exists()


def mark_whole(folder: Path) -> None:
    notes_folder(folder).with_name(_UNFINISHED).unlink(missing_ok=True)


async def remove_if_unchanged(workspace: str, worktree: Worktree) -> bool:
    """Remove a worktree and its branch, and say so, only if it is certain that no work is lost."""
    async with locked(Path(worktree.path)):
        try:
            if not await asyncio.to_thread(is_untouched, Git.around(workspace), worktree):
                return False
            await remove(workspace, worktree)
        except (Refusal, OSError):
            return False
    return True


async def remove(workspace: str, worktree: Worktree) -> None:
    async def under_lock() -> None:
        # The lock also keeps out a sibling that is about to be made in the run's folder.
        async with locked(await _store(workspace)):
            await asyncio.to_thread(discard, Git.around(workspace), worktree)

    await see_through(under_lock())


class _FolderLock:
    """Keeps out this process's other tasks, and the workers that share its files."""

    def __init__(self, folder: Path) -> None:
        self._name = f"folder {folder}"
        self._own = _locks.setdefault((asyncio.get_running_loop(), folder), asyncio.Lock())

    async def __aenter__(self) -> None:
        await self._own.acquire()
        try:
            await process_locks.acquire(self._name)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        process_locks.release(self._name)
        self._own.release()


def locked(folder: Path) -> AbstractAsyncContextManager[None]:
    """The lock of a worktree, or of the shared git folder. Take a worktree's before the shared one."""
    return _FolderLock(folder)


async def _store(workspace: str) -> Path:
    """The git folder that all worktrees of the repository share."""
    common = await _git(workspace, "rev-parse", "--git-common-dir")
    return await asyncio.to_thread(Path(workspace, common).resolve)


async def _tip(workspace: str, branch: str) -> str:
    """The branch's commit, or nothing if there is no such branch."""
    return await _git(workspace, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")


async def _origin(workspace: str, branch: str) -> str:
    """The commit that a branch was made from. HEAD may have moved since."""
    log = await _git(workspace, "reflog", "show", "--format=%H %gs", f"refs/heads/{branch}", "--")
    commit, _, subject = log.rpartition("\n")[2].partition(" ")
    if subject.startswith("branch: Created"):
        return commit
    return await _git(workspace, "merge-base", "HEAD", f"refs/heads/{branch}")


def _keep_or_clear(store: Path, folder: Path) -> bool:
    """Say whether a whole worktree is at `folder`. If not, clear the way for one."""
    with _refusing(folder):
        link = folder.resolve() / ".git"
        record = _record_of(store, link)
        checked_out = record is not None and _is_finished(record)
        if checked_out and link.is_file():
            return True
        if folder.is_dir() and any(folder.iterdir()):
            if record and not checked_out:
                shutil.rmtree(folder)
            else:
                raise Refusal(
                    "WORKTREE_FAILED",
                    f"{folder} holds files but is not a worktree of this repository. "
                    "Move it away or, if the repository has moved, run `git worktree repair` on it.",
                )
        if record:
            shutil.rmtree(record)
        return False


def _record_of(store: Path, link: Path) -> Path | None:
    """Find git's own folder for a worktree. Git itself may be unable to read a half-written one."""
    for pointer in store.glob("worktrees/*/gitdir"):
        with suppress(OSError):
            if os.path.normpath(pointer.parent / os.fsdecode(pointer.read_bytes()).rstrip("\n")) == str(link):
                return pointer.parent
    return None


@contextmanager
def _refusing(folder: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal("WORKTREE_FAILED", f"The worktree at {folder} cannot be made: {error}.") from None


async def _git_in(folder: Path, *arguments: str) -> str:
    # Named outright: were the link missing, git would go up and work on the user's own checkout.
    return await _git(str(folder), "--git-dir=.git", "--work-tree=.", *arguments)


async def _git(cwd: str, *arguments: str) -> str:
    argv = ("git", "-c", "core.fsmonitor=false", *arguments)
    done = await run_command(argv, cwd, seconds=_GIT_SECONDS, stream_bytes=MIB)
    if done.exit_code or done.timed_out or done.truncated:
        name = next(argument for argument in arguments if not argument.startswith("-"))
        raise Refusal("WORKTREE_FAILED", f"git {name} failed: {_reason(done)}")
    return done.stdout.removesuffix("\n")


def _reason(done: Finished) -> str:
    if done.timed_out:
        return f"it took more than {_GIT_SECONDS} s."
    if done.exit_code:
        return clip(done.stderr.strip(), 2000) or f"it exited with code {done.exit_code}."
    return "it gave too much output."
