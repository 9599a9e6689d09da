"""Gives a new worktree what a commit does not hold: submodules, and some ignored files. This blocks."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from ...protocol.errors import Refusal
from ...protocol.limits import MIB
from ..files.dependency_folders import DEPENDENCY_FOLDERS
from ..git.plumbing import Git
from ..git.worktree_changes import submodules_of

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_SOURCE = ("*.py", "*.pyi", "*.ts", "*.tsx", "*.go", "*.rs", "*.h", ".pnp.*")
# Build outputs are not copied, or a check would run the checkout's code in place of the worktree's.
_COMPILED = ("*.so", "*.so.*", "*.dylib", "*.py[cod]", "*.[oac]", "*.cpp", "*.js", "*.wasm")
_MAX_GENERATED_BYTES = 16 * MIB


def fill_submodules(checkout: Git, tree: Git) -> Iterator[str]:
    """Clone the checkout's submodules, without history. Give a warning for each that fails."""
    for name, commit in submodules_of(tree).items():
        source, target = checkout.top / name, tree.top / name
        if not (source / ".git").exists() or not target.is_dir() or os.listdir(target):
            continue
        clone = Git(target)
        try:
            clone.run("init", "--quiet", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
            # `init` recorded the folder's path, which is different inside the sandbox.
            clone.run("config", "--unset", "core.worktree", accept=5)
            clone.run(
                "fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", str(source), commit
            )
            clone.run("checkout", "--quiet", "--detach", commit)
        except Refusal:
            shutil.rmtree(target)
            target.mkdir()
            yield empty_submodule_warning(name, commit)
        else:
            yield from fill_submodules(Git(source), clone)


def empty_submodule_warning(name: str, commit: str) -> str:
    return (
        f"The submodule {name} is empty in worktrees, because its commit {commit[:12]} could not be"
        " taken from your checkout. Run `git submodule update --init --recursive` there."
    )


class CopyPatterns:
    """The patterns of `worktree.copy` and of the `.worktreeinclude` files. False if there are none."""

    def __init__(self, top: Path, workspace: Path, patterns: Sequence[str]) -> None:
        lines = {folder: _include_lines(folder) for folder in (top, workspace)}
        lines[workspace] += patterns
        self._specs = {
            "" if folder == top else f"{folder.relative_to(top)}/": _spec(each)
            for folder, each in lines.items()
            if each
        }

    def __bool__(self) -> bool:
        return bool(self._specs)

    def match(self, name: str) -> bool:
        """`name` is a path from the top of the checkout."""
        return any(
            name.startswith(prefix) and spec.match_file(name.removeprefix(prefix))
            for prefix, spec in self._specs.items()
        )


def copy_ignored(
    checkout: Git,
    tree: Path,
    workspace: Path,
    patterns: Sequence[str],
    dependencies: Sequence[str],
    root: Path,
) -> None:
    """Copy generated source files, and those that `patterns` or a `.worktreeinclude` name."""
    skipped = [
        *dependencies,
        *([str(root.relative_to(checkout.top))] if checkout.top in root.parents else []),
    ]
    within = ("--", ".", *(f":(exclude,literal){name}" for name in skipped))
    names = {name for name in dependencies if (checkout.top / name).is_symlink()}
    found = (name.rstrip("/") for name in checkout.ignored("--directory", *within))
    names.update(
        name for name in found if name not in skipped and _is_generated(checkout.top, PurePath(name))
    )
    if named := CopyPatterns(checkout.top, workspace, patterns):
        names.update(filter(named.match, checkout.ignored(*within)))
    for name in sorted(names):
        source, target = checkout.top / name, tree / name
        # Never write through a symlink, or over a committed file.
        if os.path.lexists(target) or Path(os.path.realpath(target)) != target:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target.symlink_to(_link_text(source, checkout.top))
        elif source.is_dir():
            shutil.copytree(
                source, target, symlinks=True, ignore=shutil.ignore_patterns(*DEPENDENCY_FOLDERS, *_COMPILED)
            )
        elif source.is_file():
            shutil.copy2(source, target)


def _is_generated(top: Path, name: PurePath) -> bool:
    """Whether an ignored path is generated source, such as `_version.py`, or part of a Python package."""
    path = top / name
    in_package = any((top / folder / "__init__.py").exists() for folder in name.parents[:-1])
    if path.is_dir():
        return name.suffix == ".egg-info" or (in_package and (path / "__init__.py").exists())
    if not path.is_file() or path.stat().st_size > _MAX_GENERATED_BYTES:
        return False
    return any(map(name.match, _SOURCE)) or (in_package and not any(map(name.match, _COMPILED)))


def _link_text(link: Path, top: Path) -> str:
    """The target for a copied symlink: relative if it stays in the checkout, and otherwise absolute."""
    real = Path(os.path.realpath(link))
    return os.path.relpath(real, link.parent) if real.is_relative_to(top) else str(real)


def _include_lines(folder: Path) -> list[str]:
    path = folder / ".worktreeinclude"
    try:
        return path.read_text("utf-8-sig").splitlines() if path.is_file() else []
    except UnicodeDecodeError:
        raise Refusal("WORKTREE_SETUP_FAILED", f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _spec(lines: Sequence[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        message = f"worktree.copy or .worktreeinclude has a bad pattern: {error}"
        raise Refusal("WORKTREE_SETUP_FAILED", message) from None
