"""Linking worktrees to their repository again, after either was moved or copied. This blocks.

`git worktree repair` will not do: in a copy it follows the old links, and changes the original.
"""

import os
from contextlib import suppress
from pathlib import Path

from ...protocol.errors import Refusal
from .plumbing import Git, link_target


def stale_links(workspace: str, folder: Path) -> dict[Path, bytes]:
    """The stale `.git` and `gitdir` files of the worktrees in a run's `folder`, with their right content.

    Refuses if a worktree is still linked to another copy of the project.
    """
    if not folder.is_dir():
        return {}
    common = _common(Git.around(workspace))
    wanted: dict[Path, bytes] = {}
    linked: set[Path] = set()
    for pointer in common.glob("worktrees/*/gitdir"):
        record, old = pointer.parent, _target(pointer)
        if not old or old.parts[-4:-2] != ("worktrees", folder.name):
            continue
        link = folder.resolve() / old.parent.name / ".git"
        linked.add(link)
        if old != link:
            if _target(old) == record:
                raise _shared(link.parent, old.parent)
            wanted[pointer] = os.fsencode(f"{link}\n")
        if (other := _target(link)) and other != record:
            if _target(other / "gitdir") == link:
                raise _shared(link.parent, other)
            wanted[link] = os.fsencode(f"gitdir: {record}\n")
    for link in set(folder.resolve().glob("*/.git")) - linked:
        if (other := _target(link)) and other.is_dir() and not other.is_relative_to(common):
            raise _shared(link.parent, other)
    return wanted


def refuse_borrowed_repository(workspace: str) -> None:
    """Refuse a copy of a linked worktree: with no repository of its own, it would change the original."""
    real = Path(workspace)
    top = next((each for each in (real, *real.parents) if (each / ".git").exists()), real)
    record = _target(top / ".git")
    owner = record and _target(record / "gitdir")
    if owner and owner.parent != top and _target(owner) == record:
        raise _shared(top, owner.parent)


def relink(workspace: str, folder: Path) -> None:
    """Repair the links of the worktrees in a run's `folder`. It is safe to repeat after a crash."""
    _write(stale_links(workspace, folder), folder)
    if links := list(folder.resolve().glob("*/.git")):
        checkout = Git.around(workspace)
        records = _common(checkout) / "worktrees"
        known = set(map(_target, records.glob("*/gitdir")))
        for link in set(links) - known:
            _restore_record(checkout, records, link)
        _write(stale_links(workspace, folder), folder)


def _restore_record(checkout: Git, records: Path, link: Path) -> None:
    """Recreate git's record of a moved worktree, which `git worktree prune` or `git gc` has dropped."""
    tree = link.parent
    ref = f"refs/heads/callboard/{tree.parent.name.removeprefix('run-')[:8]}/{tree.name}"
    if not checkout.find(ref):
        return
    # Git checks files out in order. If the last is missing, the checkout was cut short: do not restore it.
    if not all(
        os.path.lexists(tree / name) for name in checkout.fields("ls-tree", "-r", "--name-only", ref)[-1:]
    ):
        return
    record = records / f"{tree.name}-{os.urandom(4).hex()}"
    try:
        record.mkdir(parents=True)
        (record / "commondir").write_text("../..\n")
        (record / "HEAD").write_text(f"ref: {ref}\n")
        Git(checkout.top, index=record / "index").run("read-tree", ref)
    except OSError as error:
        raise Refusal("WORKTREE_FAILED", f"Git's record of {tree} cannot be restored: {error}.") from None
    # Write `gitdir` last, since git ignores a record without it.
    _write({record / "gitdir": os.fsencode(f"{link}\n")}, tree.parent)


def _write(links: dict[Path, bytes], folder: Path) -> None:
    for path, content in links.items():
        # Keep the temporary file outside the worktree, or after a crash it would look like a child's work.
        draft = (folder.parent if path.name == ".git" else path.parent) / f".link-{os.urandom(4).hex()}"
        try:
            draft.write_bytes(content)
            draft.replace(path)
        except OSError as error:
            raise Refusal("WORKTREE_FAILED", f"{path} cannot be brought up to date: {error}.") from None


def _common(checkout: Git) -> Path:
    try:
        return checkout.common_folder()
    except Refusal as refusal:
        raise Refusal(
            refusal.code,
            f"{refusal.message}. If {checkout.top} is a linked worktree whose repository has moved, run"
            " `git worktree repair` in that repository.",
        ) from None


def _target(link: Path) -> Path | None:
    """What a `.git` or `gitdir` file points to."""
    with suppress(OSError):
        return link_target(link).resolve()
    return None


def _shared(worktree: Path, original: Path) -> Refusal:
    return Refusal(
        "WORKTREE_IS_SHARED",
        f"Using the worktree {worktree} would change {original}, which belongs to another copy of this"
        " project. Work in the original, or copy the whole repository together with its data root.",
    )
