"""Where workflows with a name are kept, and which file a name stands for. Reads no file's content."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..protocol import capsule
from ..protocol.catalog import Scope, Shelf

BUILT_IN = Path(__file__).with_name("builtin")
REVIEW = "scoped-review"
"""The built-in that judges a change, so no file of the change may stand in for it."""
SUFFIXES = (capsule.SUFFIX, ".js", ".mjs", ".py", ".ts")
"""Within a folder, the best first."""


@dataclass(frozen=True)
class Shelved:
    name: str
    shelf: Shelf
    path: Path
    foreign: bool = False
    """It lies in a folder of DeepSeek Harness, where a script is a Node module with the host's authority."""

    @property
    def packaged(self) -> bool:
        """It comes with Callboard."""
        return self.shelf in ("built-in", "pattern")


class Catalog:
    def __init__(self, root: Path, workspace: Path) -> None:
        def home(variable: str, default: str) -> Path:
            return Path(os.path.abspath(os.path.expanduser(os.environ.get(variable) or f"~/{default}")))

        dsh = workspace / ".dsh", home("DSH_HOME", ".dsh")
        self._foreign = [each / "workflows" for each in dsh]
        self._homes: dict[Scope, tuple[Path, ...]] = {
            "project": (workspace / ".callboard", root, dsh[0], *_claude_homes(workspace)),
            "personal": (home("CALLBOARD_HOME", ".callboard"), dsh[1], Path("~/.claude").expanduser()),
        }

    def folders(self, scope: Scope) -> list[Path]:
        return list(dict.fromkeys(home / "workflows" for home in self._homes[scope]))

    def folder(self, scope: Scope) -> Path:
        """Where new entries are saved."""
        return self.folders(scope)[0]

    def files(self) -> list[Shelved]:
        """In order of precedence."""
        own = [(name, path) for name, path in _files_in(BUILT_IN) if path.suffix == ".js"]
        found = [
            Shelved(name, "pattern" if name in capsule.PATTERNS else "built-in", path) for name, path in own
        ]
        seen: set[str] = set()
        for scope in self._homes:
            for folder in self.folders(scope):
                if (real := os.path.realpath(folder)) not in seen:
                    seen.add(real)
                    found += [
                        Shelved(n, scope, path, folder in self._foreign) for n, path in _files_in(folder)
                    ]
        return found

    def names(self) -> dict[str, Shelved]:
        """What each name starts. A file that is invalid still shadows those after it; a link does not."""
        found: dict[str, Shelved] = {}
        for file in sorted(self.files(), key=is_link):
            found.setdefault(file.name, file)
        return found


def _claude_homes(workspace: Path) -> list[Path]:
    """The nearest first, up to the top of the workspace's repository. The home folder's is personal."""
    line = [workspace, *workspace.parents]
    top = next((depth for depth, folder in enumerate(line) if os.path.exists(folder / ".git")), 0)
    home = os.path.realpath(os.path.expanduser("~"))
    above = (folder for folder in line[1 : top + 1] if os.path.realpath(folder) != home)
    return [folder / ".claude" for folder in (workspace, *above)]


def is_link(file: Shelved) -> bool:
    # Some installers link a package's own files.
    return not file.packaged and file.path.is_symlink()


def name_of(filename: str) -> str | None:
    """None if no workflow's file is called that."""
    return next((filename.removesuffix(end) for end in SUFFIXES if filename.endswith(end)), None)


def _files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    try:
        with os.scandir(folder) as entries:
            names = sorted(
                e.name for e in entries if not e.name.startswith(".") and (e.is_symlink() or e.is_file())
            )
    except OSError:
        return
    for suffix in SUFFIXES:
        yield from ((name.removesuffix(suffix), folder / name) for name in names if name.endswith(suffix))
