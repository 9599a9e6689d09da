"""What a user hands to a host: its settings, its workspace, and a run's args."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from msgspec import UNSET

from ..protocol.base import Json
from ..protocol.errors import BadInput
from ..protocol.limits import MAX_VALUE_BYTES, MIB
from ..protocol.settings import Settings, with_settings
from ..protocol.values import parse_json, plain_json, well_formed
from ..storage.files import read_user_text

SETTINGS_FILE = "callboard.toml"

# An object or array that was meant as JSON, as against text such as "[WIP] mend the parser".
_MEANT_AS_JSON = re.compile(r"""\s*(\{|\[\s*([]\["'{\d-]|true|false|null|$))""")


def load_settings(workspace: Path, keywords: Mapping[str, object]) -> Settings:
    """Keywords come first, then `CALLBOARD_MODEL`, then the workspace's `callboard.toml`."""
    settings = Settings()
    if (path := workspace / SETTINGS_FILE).exists():
        try:
            table = tomllib.loads(read_user_text(path, MIB, SETTINGS_FILE))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise BadInput("BAD_SETTING", f"{SETTINGS_FILE} is not valid TOML: {error}.") from None
        settings = with_settings(settings, table, SETTINGS_FILE)
    from_environment = {"model": os.environ.get("CALLBOARD_MODEL", "").strip() or None}
    return with_settings(with_settings(settings, from_environment, "CALLBOARD_MODEL"), keywords, "Runtime")


def workspace_at(path: str | os.PathLike[str]) -> Path:
    workspace = Path(path).expanduser().resolve()
    if not workspace.is_dir():
        raise BadInput("NO_WORKSPACE", f"The workspace {workspace} is not a folder.")
    if well_formed(str(workspace)) != str(workspace):
        raise BadInput("NO_WORKSPACE", f"The workspace's path is not UTF-8: {well_formed(str(workspace))}")
    return workspace


def script_args(args: object) -> Json:
    """None is no args. Text is parsed only if it is a JSON object or array."""
    if args is None or args is UNSET:
        return UNSET
    if isinstance(args, str) and _MEANT_AS_JSON.match(args := args.removeprefix("\ufeff")):
        return parse_json(args, "args")
    return plain_json(args, "args")


def args_from_file(path: Path) -> Json:
    text = read_user_text(path, MAX_VALUE_BYTES, str(path))
    if path.suffix.lower() == ".json" or _MEANT_AS_JSON.match(text):
        return parse_json(text, str(path))
    return text.rstrip("\n")
