"""Loads the `permissions.deny` rules from Claude Code's settings files."""

import os
from pathlib import Path

import msgspec

from ...protocol.errors import BadInput, plain_problem
from ...protocol.limits import MIB
from ...protocol.values import parse_json, well_formed
from ...storage.files import read_user_text


class _Permissions(msgspec.Struct, frozen=True):
    deny: tuple[str, ...] | None = None


class _SettingsFile(msgspec.Struct, frozen=True):
    permissions: _Permissions | None = None


def load_deny_rules(folder: Path) -> tuple[str, ...]:
    """The project's rules and the user's, as written. A file that cannot be understood is an error."""
    project, user = folder / ".claude", Path(os.path.expanduser("~/.claude"))
    files = {
        project / "settings.json": ".claude/settings.json",
        project / "settings.local.json": ".claude/settings.local.json",
        user / "settings.json": "~/.claude/settings.json",
    }
    rules = (rule for path, shown in files.items() if os.path.lexists(path) for rule in _rules(path, shown))
    return tuple(dict.fromkeys(map(well_formed, rules)))


def _rules(path: Path, shown: str) -> tuple[str, ...]:
    try:
        text = read_user_text(path, MIB, shown).rstrip() or "{}"
        permissions = msgspec.convert(parse_json(text, shown), _SettingsFile).permissions
    except BadInput as error:
        problem = error.message
    except msgspec.ValidationError as error:
        problem = f"{shown}: {plain_problem(error)}."
    else:
        return (permissions and permissions.deny) or ()
    raise BadInput("BAD_SETTING", f"{problem} Mend the file, so that its permissions.deny rules can hold.")
