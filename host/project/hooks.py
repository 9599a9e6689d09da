"""Finds the hooks that a project has for Claude Code, to say that they are not run."""

import os
from pathlib import Path
from typing import cast

import msgspec

from ...protocol.errors import BadInput
from ...protocol.limits import MIB
from ...protocol.values import parse_json
from ...storage.files import read_user_text


class _WithHooks(msgspec.Struct, frozen=True):
    hooks: object = None
    disable_all_hooks: object = msgspec.field(default=False, name="disableAllHooks")


def hooks_warning(folder: Path, plugin_root: str | None = None) -> list[str]:
    """One warning for all of them, or none. `plugin_root` is that of the plugin whose script runs."""
    files = {name: folder / name for name in (".claude/settings.json", ".claude/settings.local.json")}
    if plugin_root:
        names = ("hooks/hooks.json", ".claude-plugin/plugin.json")
        files |= {f"the plugin's {name}": Path(plugin_root, name) for name in names}
    read = {shown: _read(path, shown) for shown, path in files.items() if os.path.isfile(path)}
    found = [shown for shown, each in read.items() if _any(each.hooks)]
    if not found or any(each.disable_all_hooks is True for each in read.values()):
        return []
    return [
        f"Callboard does not run hooks, so those in {' and '.join(found)} have no effect. Use"
        " permissions.deny to forbid a call, and a task's verification to check its work."
    ]


def _read(path: Path, shown: str) -> _WithHooks:
    try:
        return msgspec.convert(parse_json(read_user_text(path, MIB, shown), shown), _WithHooks)
    except (BadInput, msgspec.ValidationError):
        return _WithHooks()  # Claude Code would run no hook of such a file either.


def _any(hooks: object) -> bool:
    """They are a table by event, or in a plugin's manifest a file's path."""
    return any(cast("dict[str, object]", hooks).values()) if isinstance(hooks, dict) else bool(hooks)
