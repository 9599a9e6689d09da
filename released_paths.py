"""Keeps the module paths that a released manual shows importable, now that those modules have moved."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "callboard.cli.text": "callboard.cli.render.text",
    "callboard.host.authoring": "callboard.host.drafting.author",
    "callboard.host.library": "callboard.host.operations.catalog",
    "callboard.host.review": "callboard.host.launch.review",
    "callboard.sandbox.paths": "callboard.sandbox.files.paths",
}


class MovedModules:
    """An import finder and loader. An old path gives the very module that its new path does."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
