"""Serves requests from other processes (guests), and names the host in errors that depend on it."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from ...protocol import control as c
from ...protocol.errors import CallboardError, HostGone
from ...protocol.values import clip
from ..project.settings import Project
from .service import Service

# These errors depend on the host's environment or settings, not the caller's.
_DEPEND_ON_HOST = (
    "MISSING_KEY", "MISSING_PACKAGE", "NO_MODEL", "AGENT_NOT_FOUND", "HOST_TRUSTS_PROJECT",
    "UNKNOWN_AGENT", "MISSING_AGENTS", "UNKNOWN_MODEL", "UNPRICED_MODEL", "UNMETERED_AGENT", "BAD_BASE_URL",
)  # fmt: skip


class GuestService:
    def __init__(self, service: Service, project: Project, keywords: Mapping[str, object]) -> None:
        self._service = service
        self._project = project
        self._keywords = keywords

    def serve(self, request: c.Request) -> object:
        try:
            return self._service.serve(request, guest=True)
        except CallboardError as error:
            starts = isinstance(request, c.Start | c.StartTeam | c.Rerun | c.ResumeRun | c.TakeUp)
            if not starts or isinstance(error, HostGone):
                raise
            outdated = self._is_outdated()
            if not outdated and error.code not in _DEPEND_ON_HOST:
                raise
            message = (
                f"{error.message} Another process holds the data root and would do the work, with its own"
                f" environment and settings: `{_command()}` (process {os.getpid()})."
            )
            if outdated:
                message += " Its settings are out of date: the project's have changed since it started."
            raise type(error)(error.code, f"{message} Restart or end it, or use another --root.") from None

    def _is_outdated(self) -> bool:
        then = self._project
        try:
            now = Project(then.workspace, self._keywords, then.base)
        except CallboardError:
            return True
        return (now.settings, now.servers) != (then.settings, then.servers)


def _command() -> str:
    """This program and its subcommand. Options are left out, since they may hold secrets."""
    program, *words = sys.argv or ["python"]
    if words[:1] == ["--root"]:
        words = words[2:]
    name: str = getattr(sys.modules["__main__"], "__package__", None) or Path(program).name
    return clip(shlex.join([name, *(word for word in words[:1] if not word.startswith("-"))]), 100)
