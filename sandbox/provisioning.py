"""Gives a new worktree what a commit does not hold: submodules, and some ignored files. This blocks."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from pathspec import GitIgnoreSpec

from ..protocol.errors import Refusal
from .dependency_folders import DEPENDENCY_FOLDERS
from .plumbing import Git
from .worktree_changes import submodules_of

# Compiled code is left out: a check would run the checkout's code in place of the worktree's.
_GENERATED_SOURCE = ("*.py", "*.pyi", "*.ts", "*.tsx", "*.go", "*.rs", "*.h", ".pnp.*")
_IGNORED = ("ls-files", "--others", "--ignored", "--exclude-standard")


def fill_submodules(checkout: Git, tree: Git) -> Iterator[str]:
    """Clone the checkout's submodules, without history. Give a warning for each that fails."""
    for name, commit in submodules_of(tree).items():
        source, target = checkout.top / name, tree.top / name
        if not (source / ".git").exists() or not target.is_dir() or os.listdir(target):
            continue
        clone = Git(target)
        try:
            clone.run("init", "--quiet", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
            # `init` has recorded the folder, which the sandbox shows at another path.
            clone.run("config", "--unset", "core.worktree", accept=5)
            clone.run(
                "fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", str(source), commit
            )
            clone.run("checkout", "--quiet", "--detach", commit)
        except Refusal:
            shutil.rmtree(target)
            target.mkdir()
            yield (
                f"The submodule {name} is empty in worktrees, because its commit {commit[:12]} could not be"
                " taken from your checkout. Run `git submodule update --init --recursive` there."
            )
        else:
            yield from fill_submodules(Git(source), clone)


def copy_ignored(
    checkout: Git,
    tree: Path,
    workspace: Path,
    patterns: Sequence[str],
    dependencies: Sequence[str],
    root: Path,
) -> None:
    """Copy generated source files, and those that `patterns` or a `.worktreeinclude` name."""
    names = {*_generated(checkout), *(name for name in dependencies if (checkout.top / name).is_symlink())}
    lines = {folder: _include_lines(folder) for folder in (checkout.top, workspace)}
    lines[workspace] += patterns
    if any(lines.values()):
        skipped = [
            *dependencies,
            *([os.path.relpath(root, checkout.top)] if checkout.top in root.parents else []),
        ]
        ignored = checkout.fields(*_IGNORED, "--", ".", *(f":(exclude,literal){name}" for name in skipped))
        for folder, each in lines.items():
            prefix = "" if folder == checkout.top else f"{folder.relative_to(checkout.top)}/"
            below = (name.removeprefix(prefix) for name in ignored if name.startswith(prefix))
            names.update(prefix + os.fspath(name) for name in _spec(each).match_files(below))
    for name in sorted(names):
        source, target = checkout.top / name, tree / name
        # Not through a link, and never over a file of the commit.
        if os.path.lexists(target) or Path(os.path.realpath(target)) != target:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target.symlink_to(_link_text(source, checkout.top))
        elif source.is_dir():
            shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(*DEPENDENCY_FOLDERS))
        elif source.is_file():
            shutil.copy2(source, target)


def _generated(checkout: Git) -> Iterator[str]:
    """Ignored source files among tracked ones, such as a `_version.py`, and Python packages' metadata."""
    for name in checkout.fields(*_IGNORED, "--directory"):
        path = checkout.top / name
        if not name.endswith("/"):
            if any(map(PurePath(name).match, _GENERATED_SOURCE)):
                yield name
        elif path.suffix == ".egg-info" or all(
            (each / "__init__.py").exists() for each in (path, path.parent)
        ):
            yield name.rstrip("/")


def _link_text(link: Path, top: Path) -> str:
    """A link that leaves the checkout must lead to the same place from a worktree."""
    real = Path(os.path.realpath(link))
    return os.path.relpath(real, link.parent) if real.is_relative_to(top) else str(real)


def _include_lines(folder: Path) -> list[str]:
    path = folder / ".worktreeinclude"
    try:
        return path.read_text("utf-8-sig").splitlines() if path.is_file() else []
    except UnicodeDecodeError:
        raise Refusal("WORKTREE_SETUP_FAILED", f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _spec(lines: Sequence[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        message = f"worktree.copy or .worktreeinclude has a bad pattern: {error}"
        raise Refusal("WORKTREE_SETUP_FAILED", message) from None
