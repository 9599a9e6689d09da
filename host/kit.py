"""What it takes to read and run scripts, without a data root's lock or any actor."""

from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from ..actors.io_loop import IoLoop
from ..actors.runs.memo import Memo
from ..actors.runs.past import Past
from ..protocol.errors import BadInput, Refusal
from ..protocol.launch import Launch, Origin
from ..protocol.scripts import Inspection, Source
from ..protocol.values import well_formed
from ..sandbox.checker import Checker
from ..sandbox.engine import QuickJsEngine
from ..workflows.resolver import FileResolver

T = TypeVar("T")


@dataclass(frozen=True)
class Found:
    source: Source
    origin: Origin
    starts_agents: bool
    warnings: tuple[str, ...]
    name: str | None = None
    """Its name in the workflows folder, if it lies there."""


@dataclass(frozen=True)
class Plan:
    """What `resume` makes of a stored run."""

    how: Literal["continued", "linked", "complete"]
    launch: Launch
    found: Found
    memo: Memo
    past: Past | None = None


class Kit:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.io = IoLoop()
        self.checker = Checker()
        self.resolver = FileResolver(self.checker, root)
        self.engine = QuickJsEngine(self.io.loop)

    def check(self, check: Coroutine[Any, Any, T]) -> T:
        """Wait for a check of the user's input."""
        try:
            return self.io.submit(check).result()
        except Refusal as refusal:
            raise BadInput(refusal.code, refusal.message) from None

    def inspect(self, target: str, workspace: Path) -> Inspection:
        return self.check(
            self.resolver.inspect(self.resolver.find(target, workspace, [workspace]), workspace)
        )

    def find(self, target: str, workspace: Path) -> Found:
        inspection = self.inspect(target, workspace)
        path = Path(inspection.runnable().path or "")
        named = self.resolver.names(workspace).get(path.stem) == path
        return _found(inspection, "project" if named else "file", path.stem if named else None)

    def read(self, text: str, stored: Source | None = None) -> Found:
        """Lint text that was given inline, or that an earlier run `stored`."""
        if stored and stored.form == "goal":
            return Found(stored, "team", False, ())
        text = well_formed(text.removeprefix("\ufeff"))
        file, path = (stored.file, stored.path) if stored else ("inline.js", None)
        return _found(
            self.check(self.checker.inspect(text, file, path)), "run-snapshot" if stored else "inline"
        )

    def close(self) -> None:
        self.io.submit(self.checker.close()).result()
        self.io.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _found(inspection: Inspection, origin: Origin, name: str | None = None) -> Found:
    source = inspection.runnable()
    warnings = tuple(str(finding).replace(" warning:", "", 1) for finding in inspection.findings)
    return Found(source, origin, inspection.starts_agents, warnings, name)
