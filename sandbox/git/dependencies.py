"""The checkout's installed dependencies, which its worktrees borrow instead of installing. This blocks."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from ...protocol.turns import WorktreeView
from .plumbing import Git

_NAMES = (
    *("node_modules", "bower_components", ".yarn", ".yarn/cache", ".yarn/unplugged"),
    *(".venv", "venv", ".eggs", "__pypackages__", ".pixi", ".direnv", ".devenv"),
    *("vendor", "vendor/bundle", ".bundle", "Pods", "deps", ".terraform"),
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
NODE_CACHES = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp")
"""The folders of `node_modules` that test runners and bundlers write to."""
_LINKED = ".callboard-linked"


def dependency_folders(checkout: Git) -> tuple[str, ...]:
    """The untracked folders that hold packages, and the symlinks to such folders."""
    names = (name.rstrip("/") for name in checkout.fields("ls-files", "--others", "--directory"))
    return tuple(
        name
        for name in names
        if (any(map(PurePath(name).match, _NAMES)) or is_python_environment(checkout.top / name))
        and (checkout.top / name).is_dir()
    )


def is_python_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def borrowable(folders: tuple[str, ...], checkout: Path, tree: Path) -> tuple[str, ...]:
    """The dependency folders that a worktree can borrow: their parent exists, and it has not filled them."""
    return tuple(name for name in folders if not (checkout / name).is_symlink() and _is_free(tree / name))


def _is_free(place: Path) -> bool:
    if Path(os.path.realpath(place)) != place or not place.parent.is_dir():
        return False
    return not place.exists() or (place.is_dir() and ((place / _LINKED).exists() or not os.listdir(place)))


def link_borrowed(view: WorktreeView) -> None:
    """Where nothing can be mounted, fill each borrowed folder with symlinks to the checkout's entries.

    Links to the project's own packages are made to lead to the worktree's.
    """
    for name in view.borrowed:
        folder = Path(view.path, name)
        if not (folder / _LINKED).exists():
            folder.mkdir(exist_ok=True)
            (folder / _LINKED).touch()
            # Ignore the links, since the project's own .gitignore may not cover this folder.
            (folder / ".gitignore").write_text("*\n")
        for link, target in _links(Path(view.checkout, name), folder, view):
            if not (link.is_symlink() and link.readlink() == target):
                link.parent.mkdir(exist_ok=True)
                if link.is_symlink():
                    link.unlink()
                if not link.exists():
                    link.symlink_to(target)


def is_linked(tree: Path, name: str) -> bool:
    """Whether this file of a worktree is in a folder that `link_borrowed` filled."""
    return any((tree / folder / _LINKED).exists() for folder in PurePath(name).parents)


def _links(source: Path, folder: Path, view: WorktreeView) -> Iterator[tuple[Path, Path]]:
    for entry in source.iterdir():
        if entry.name in (".gitignore", *NODE_CACHES):
            continue
        if (own := own_code(entry, view)) is not None:
            yield folder / entry.name, Path(view.path, own)
        elif (entry.name[0] == "@" or entry.name == ".bin") and entry.is_dir():
            yield from _links(entry, folder / entry.name, view)
        else:
            yield folder / entry.name, entry


def own_code(path: str | Path, view: WorktreeView) -> PurePath | None:
    """The path relative to the checkout, if it leads to project code and not to a dependency or worktree."""
    real = Path(os.path.realpath(path))
    others = (Path(view.path), *(Path(view.checkout, name) for name in view.borrowed))
    if not real.is_relative_to(view.checkout) or any(map(real.is_relative_to, others)):
        return None
    return real.relative_to(view.checkout)
