"""The settings that a host or a run takes from a project: its files as they stand, or a review's base."""

from collections.abc import Generator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ...agents.tools.mcp.config import Declared, declared_servers
from ...protocol.errors import BadInput, Refusal
from ...protocol.launch import Launch
from ...protocol.settings import Settings
from ...protocol.turns import BaseCommit
from ...sandbox.git.plumbing import Git
from ...workflows.review.base import Base
from .inputs import load_settings, set_aside_tampering

# Settings that are host-wide, so a run of each kind below needs the same values as its host.
_SHARED_IN_REVIEW = ("max_turns", "max_response_tokens", "context_windows", "ray")
_SHARED_WHEN_UNTRUSTED = ("worktree", "ray")
_SHARED_WITH_A_COST_LIMIT = ("prices", "cost_currency")


@contextmanager
def opened_base(workspace: Path, revision: str) -> Generator[Base]:
    try:
        with Base(Git.around(str(workspace)), revision) as base:
            yield base
    except Refusal as refusal:
        raise BadInput(refusal.code, f"The review's base cannot be read. {refusal.message}") from None


@contextmanager
def settings_source(workspace: Path, revision: str | None) -> Generator[tuple[Path, BaseCommit | None]]:
    """Yield the folder to read callboard.toml, .mcp.json and the like from: the workspace, or `revision`.

    With it comes the commit, if any, for what agents read once that folder is gone.
    """
    set_aside_tampering(workspace)
    if revision is None:
        yield workspace, None
        return
    with opened_base(workspace, revision) as base:
        yield base.settings_folder(workspace), base.commit()


@contextmanager
def settings_folder(workspace: Path, revision: str | None) -> Generator[Path]:
    with settings_source(workspace, revision) as (folder, _):
        yield folder


class Project:
    """A host's settings and MCP servers, or those that one of its runs may use."""

    def __init__(self, workspace: Path, keywords: Mapping[str, object], base: str | None = None) -> None:
        self.workspace, self.base = workspace, base
        self._keywords = keywords
        with settings_folder(workspace, base) as folder:
            self.settings = settings = load_settings(folder, keywords)
            self.servers = declared_servers(settings.mcp, str(folder) if settings.mcp_json else None)

    def for_run(self, workspace: Path, base: str | None, untrusted: bool) -> "Project":
        """The project as one run sees it: a review uses its base's settings, an untrusted run no grants."""
        if base is None or _repository_of(workspace) != _repository_of(self.workspace):
            base = self.base
        if base == self.base and (self.settings.untrusted or not untrusted):
            return self
        return Project(self.workspace, {**self._keywords, **({"untrusted": True} if untrusted else {})}, base)

    def shared_with(self, host: "Project", launch: Launch) -> tuple[Settings, tuple[str, ...]]:
        """The run's settings and MCP server names, without the ACP agents and servers that `host` lacks."""
        shared = (
            *(_SHARED_IN_REVIEW if self.base != host.base else ()),
            *(_SHARED_WHEN_UNTRUSTED if launch.options.untrusted else ()),
            *(_SHARED_WITH_A_COST_LIMIT if launch.options.max_cost is not None else ()),
        )
        if other := [name for name in shared if getattr(self.settings, name) != getattr(host.settings, name)]:
            raise BadInput(
                "HOST_TRUSTS_PROJECT",
                f"The host took `{other[0]}` from a callboard.toml that this run must not follow, and all its"
                " runs share that setting. End that host, or give this run another --root.",
            )

        def usable(name: str, server: Declared) -> bool:
            # A server that the host starts in the workspace could load the files under review.
            return host.servers.get(name) == server and (self.base == host.base or not server.server.command)

        acp = {name: each for name, each in self.settings.acp.items() if host.settings.acp.get(name) == each}
        return replace(self.settings, acp=acp), tuple(
            n for n, each in self.servers.items() if usable(n, each)
        )


def _repository_of(folder: Path) -> Path | None:
    try:
        return Git.around(str(folder)).top
    except Refusal:
        return None
