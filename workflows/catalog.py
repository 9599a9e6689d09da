"""The folders of named workflows, and the lookup from a name to a file. Reads no script."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..agents.project.plugins import Plugin, installed_plugins
from ..protocol import capsule
from ..protocol.catalog import Scope, Shelf

BUILT_IN = Path(__file__).with_name("builtin")
REVIEW = "scoped-review"
"""The built-in review workflow. A file in the change under review must not override it."""
SUFFIXES = (capsule.SUFFIX, ".js", ".mjs", ".py", ".ts")
"""In order of precedence within one folder."""


@dataclass(frozen=True)
class Shelved:
    name: str
    shelf: Shelf
    path: Path
    foreign: bool = False
    """It is in a DeepSeek Harness folder, where a script is an unsandboxed Node module."""

    @property
    def packaged(self) -> bool:
        """Whether it ships with Callboard."""
        return self.shelf in ("built-in", "pattern")


class Catalog:
    def __init__(self, root: Path, workspace: Path, plugin: Plugin | None = None) -> None:
        """The workflows of `plugin` are found too, whether or not it is installed."""

        def home(variable: str, default: str) -> Path:
            return Path(os.path.abspath(os.path.expanduser(os.environ.get(variable) or f"~/{default}")))

        self._workspace, self._plugin = workspace, plugin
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
        """All workflow files, in order of precedence."""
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
        # A run reports what is wrong with the plugins' records.
        installed = installed_plugins(self._workspace, self._workspace, lambda _: None)
        plugins = {each.name: each for each in (*installed, self._plugin) if each}
        return found + [file for plugin in plugins.values() for file in _workflows_of(plugin)]

    def names(self) -> dict[str, Shelved]:
        """The file that each name resolves to. An invalid file shadows later ones; a symlink does not."""
        found: dict[str, Shelved] = {}
        for file in sorted(self.files(), key=is_link):
            found.setdefault(file.name, file)
        return found


def _claude_homes(workspace: Path) -> list[Path]:
    """The `.claude` folders from the workspace up to its repository's top, without `~/.claude`."""
    line = [workspace, *workspace.parents]
    top = next((depth for depth, folder in enumerate(line) if os.path.exists(folder / ".git")), 0)
    home = os.path.realpath(os.path.expanduser("~"))
    above = (folder for folder in line[1 : top + 1] if os.path.realpath(folder) != home)
    return [folder / ".claude" for folder in (workspace, *above)]


def _workflows_of(plugin: Plugin) -> Iterator[Shelved]:
    for place in map(Path, plugin.workflows):
        for name, path in [(place.stem, place)] if os.path.isfile(place) else _files_in(place):
            if path.suffix in (".js", ".mjs"):
                yield Shelved(f"{plugin.name}:{name}", "plugin", path)


def is_link(file: Shelved) -> bool:
    # Built-ins are exempt, since some installers symlink a package's own files.
    return not file.packaged and file.path.is_symlink()


def name_of(filename: str) -> str | None:
    """The workflow name in a file name, or None if the suffix is not a workflow's."""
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
