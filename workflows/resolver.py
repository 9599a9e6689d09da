"""The `Resolver` port: from a path or a name to a linted script."""

import asyncio
import os
from pathlib import Path

from ..protocol.errors import BadInput, suggest
from ..protocol.limits import MAX_SCRIPT_BYTES
from ..protocol.scripts import Inspection
from ..protocol.values import clip, well_formed
from ..sandbox.checker import Checker
from ..storage.files import read_user_text

_SUFFIXES = (".js", ".mjs")


class FileResolver:
    """Names are the files in the workspace's `.callboard/workflows/`, then the root's `workflows/`."""

    def __init__(self, checker: Checker, root: Path) -> None:
        self._checker = checker
        self._root = root

    async def resolve(self, target: str, workspace: str, beside: str | None = None) -> Inspection:
        """For a script's `workflow()`, which may load scripts and nothing else."""
        bases = [Path(beside).parent, Path(workspace)] if beside else [Path(workspace)]
        path = await asyncio.to_thread(self.find, target, Path(workspace), bases if is_script(target) else [])
        return await self.inspect(path, Path(workspace))

    async def inspect(self, path: Path, workspace: Path) -> Inspection:
        shown = well_formed(str(path.relative_to(workspace) if path.is_relative_to(workspace) else path))
        text = await asyncio.to_thread(read_user_text, path, MAX_SCRIPT_BYTES, shown)
        return await self._checker.inspect(text, shown, well_formed(str(path)))

    def find(self, target: str, workspace: Path, bases: list[Path]) -> Path:
        """Take `target` as a path from each of `bases`, then as a name."""
        for base in bases:
            path = os.path.abspath(base / os.path.expanduser(target))
            if os.path.exists(path) and not os.path.isdir(path):
                return Path(path)
        names = self.names(workspace)
        if found := names.get(Path(target).stem if is_script(target) and "/" not in target else target):
            return found
        shown = clip(well_formed(target), 200)
        if is_script(target) or "/" in target:
            folder = bases[0] / Path(target).parent if bases else None
            near = os.listdir(folder) if folder and os.path.isdir(folder) else []
            hint = suggest(Path(target).name, filter(is_script, near))
            raise BadInput("NO_SUCH_SCRIPT", f"There is no script at {shown}.{hint}")
        raise BadInput(
            "NO_SUCH_SCRIPT",
            f"There is no script or workflow named '{shown}'.{suggest(target, names)}"
            " Give a path, or save the script as .callboard/workflows/NAME.js.",
        )

    def names(self, workspace: Path) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for folder in (workspace / ".callboard" / "workflows", self._root / "workflows"):
            for suffix in _SUFFIXES:
                for path in folder.glob(f"*{suffix}"):
                    found.setdefault(path.stem, path)
        return found


def is_script(name: str) -> bool:
    return name.endswith(_SUFFIXES)
