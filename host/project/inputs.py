"""Reads and validates a user's inputs: settings, the workspace, and a run's args."""

import dataclasses
import logging
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from msgspec import UNSET, Struct

from ...agents.outcomes import as_data
from ...protocol.base import Json
from ...protocol.errors import BadInput
from ...protocol.limits import MAX_VALUE_BYTES, MIB
from ...protocol.settings import Settings, with_settings
from ...protocol.values import parse_json, plain_json, well_formed
from ...sandbox.commands.tampering import undo_tampering
from ...storage.files import read_user_text
from .grants import without_grants

SETTINGS_FILE = "callboard.toml"

_BEGINS_AS_JSON = re.compile(r"""\s*(\{|\[\s*([]\["'{\d-]|true|false|null|$))""")
_NUMBERED_TEXT = re.compile(r"\s*\[\d+\]\s*\w")


def set_aside_tampering(workspace: Path) -> None:
    """Undo any tampering with the workspace's settings files. Call it before reading them."""
    for note in undo_tampering(workspace):
        logging.getLogger("callboard").warning("%s", note)


def project_settings(workspace: Path) -> Settings:
    """What the workspace's `callboard.toml` alone says."""
    set_aside_tampering(workspace)
    settings = Settings()
    if (path := workspace / SETTINGS_FILE).exists():
        try:
            table = tomllib.loads(read_user_text(path, MIB, SETTINGS_FILE))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise BadInput("BAD_SETTING", f"{SETTINGS_FILE} is not valid TOML: {error}.") from None
        settings = with_settings(settings, table, SETTINGS_FILE)
    return settings


def load_settings(workspace: Path, keywords: Mapping[str, object]) -> Settings:
    """Load settings. Keywords override the environment, which overrides `callboard.toml`."""
    settings = project_settings(workspace)
    if keywords.get("untrusted") or (settings.untrusted and keywords.get("untrusted") is None):
        settings = without_grants(settings)
    from_environment = {"model": os.environ.get("CALLBOARD_MODEL", "").strip() or None}
    settings = with_settings(settings, from_environment, "CALLBOARD_MODEL")
    if webhooks := os.environ.get("CALLBOARD_NOTIFY", "").split():
        settings = with_settings(settings, {"notify": webhooks}, "CALLBOARD_NOTIFY")
    return with_settings(settings, keywords, "Runtime")


def workspace_at(path: str | os.PathLike[str]) -> Path:
    workspace = Path(path).expanduser().resolve()
    if not workspace.is_dir():
        raise BadInput("NO_WORKSPACE", f"The workspace {workspace} is not a folder.")
    if well_formed(str(workspace)) != str(workspace):
        raise BadInput("NO_WORKSPACE", f"The workspace's path is not UTF-8: {well_formed(str(workspace))}")
    return workspace


def _meant_as_json(text: str) -> bool:
    """Whether text looks like JSON, unlike "[WIP] fix it" or "[1] fix it"."""
    return bool(_BEGINS_AS_JSON.match(text)) and not _NUMBERED_TEXT.match(text)


def script_args(args: object) -> Json:
    """None is no args. Text is parsed only if it is a JSON object or array."""
    if args is None or args is UNSET:
        return UNSET
    if isinstance(args, str) and _meant_as_json(args := args.removeprefix("\ufeff")):
        return parse_json(args, "args")
    try:
        return plain_json(args, "args", _record_as_data)
    except RecursionError:
        raise BadInput("VALUE_TOO_DEEP", "args is nested too deeply, or holds itself.") from None


def _record_as_data(value: object) -> object:
    """Convert an instance of a pydantic model, a dataclass or a msgspec struct."""
    is_record = dataclasses.is_dataclass(value) or isinstance(value, Struct) or hasattr(value, "model_dump")
    return as_data(value, "args") if is_record and not isinstance(value, type) else value


def args_from_flag(flag: str) -> Json:
    """`--args`: JSON, text, or `@` and the name of a file with either."""
    if not flag.startswith("@") or flag.startswith("@@"):
        return flag.removeprefix("@")
    path = Path(flag[1:]).expanduser()
    try:
        text = read_user_text(path, MAX_VALUE_BYTES, str(path))
    except BadInput as error:
        hint = " To pass text that begins with @, write @@." if " " in flag and not path.suffix else ""
        raise BadInput(error.code, error.message + hint) from None
    if path.suffix.lower() == ".json" or _meant_as_json(text):
        return parse_json(text, str(path))
    return text.rstrip("\n")
