"""The trust prompt: lists what a project's settings files grant, and asks the user once."""

import json
import os
import sys
import termios
from pathlib import Path

import click

from ...agents.tools.mcp.config import written_servers
from ...host.project.grants import Grant, grants_of, server_grants
from ...host.project.inputs import SETTINGS_FILE, project_settings
from ...host.project.settings import settings_folder
from ...host.scripts.python_grants import Grants
from ...protocol.errors import BadInput
from ...protocol.provider_keys import hide_keys, learn_keys
from ..group import allow_project_imports
from ..render.text import say
from .ask import at_a_terminal

_FILES = (SETTINGS_FILE, ".mcp.json")


def obtain_consent(untrusted: bool | None, ask: bool = True, base: str | None = None) -> None:
    """Ask whether to trust the project, before a host is started or joined. A refusal raises `BadInput`."""
    _state_and_ask(untrusted, ask, base)
    if not (untrusted or base):
        allow_project_imports()


def _state_and_ask(untrusted: bool | None, ask: bool, base: str | None) -> None:
    workspace = Path.cwd().resolve()
    grants, version = _read(workspace, base, untrusted)
    learn_keys(os.environ)
    for file, found in grants.items():
        if found:
            say(f"{file}{' of the base' if base else ''} sets:", err=True)
        for grant in found:
            # In full and on one line, so that no part of a command can hide or pose as another line.
            say(
                f"  {hide_keys(grant.text if grant.text.isprintable() else json.dumps(grant.text))}", err=True
            )
    if not (ask and at_a_terminal() and any(g.needs_consent for found in grants.values() for g in found)):
        return
    answers = Grants(Path(os.environ.get("CALLBOARD_HOME") or "~/.callboard").expanduser(), "trusted")
    if answers.has(version):
        return
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    click.echo("Trust these files? You are asked again when they change. [y/N] ", nl=False, err=True)
    if os.read(sys.stdin.fileno(), 1024).strip().lower() not in (b"y", b"yes"):
        raise BadInput("NOT_TRUSTED", "Nothing was started. --untrusted runs without what these files grant.")
    answers.add(version, str(workspace))
    if _read(workspace, base, untrusted)[1] != version:
        _state_and_ask(untrusted, ask, base)


def _read(workspace: Path, base: str | None, untrusted: bool | None) -> tuple[dict[str, list[Grant]], str]:
    """Each file's grants, and a fingerprint of the files and workspace under which consent is stored."""
    with settings_folder(workspace, base) as folder:
        settings = project_settings(folder)
        for name in _FILES if base else ():
            if _lines(workspace / name) != _lines(folder / name):
                say(f"{name} differs from the base's, and a review follows the base.", err=True)
        if untrusted or settings.untrusted:
            say("Untrusted: what callboard.toml and .mcp.json grant, start or send is ignored.", err=True)
            return {}, ""
        servers = written_servers(folder) if settings.mcp_json else {}
        used = {name: server for name, server in servers.items() if name not in settings.mcp}
        grants = {SETTINGS_FILE: list(grants_of(settings)), ".mcp.json": list(server_grants(used))}
        return grants, ascii((str(workspace), [_lines(folder / name) for name in _FILES]))


def _lines(file: Path) -> list[bytes] | None:
    try:
        return file.read_bytes().splitlines() if file.is_file() else None
    except OSError:
        return None
