"""Finds changes to files that configure agents or run by themselves, which a person should read."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice, pairwise
from pathlib import Path, PurePath

from ...protocol.errors import Refusal
from ...protocol.messages import ConfigFilesSeen
from ...protocol.tasks import Worktree
from ...protocol.values import well_formed
from ..files.listing import DEPENDENCY_FOLDERS
from ..files.protected import PROTECTED_NAMES
from ..git.plumbing import Git
from ..git.worktree_changes import changes_of

# Each is a file or a folder, at any depth.
_AGENTS = (
    *("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "opencode.json"),
    *(".claude", ".claude-plugin", ".agents", ".codex", ".gemini", ".opencode", ".continue", ".roo", ".kiro"),
    *(".cursor", ".cursorrules", ".windsurf", ".windsurfrules", ".clinerules", ".aider.conf.yml"),
    *(".github/copilot-instructions.md", ".github/instructions", ".github/agents", ".github/prompts"),
    *(".callboard/workflows", ".dsh"),
)
_HOOKS = (
    *(".husky", ".githooks", ".pre-commit-config.yaml", ".pre-commit-config.yml", ".lefthook"),
    *(".gitmodules", ".envrc", "mise.toml", ".mise.toml", ".npmrc", ".yarnrc.yml", ".pnpmfile.cjs"),
    *(".vscode/tasks.json", ".vscode/settings.json", ".vscode/mcp.json", ".vscode/launch.json"),
    *(".devcontainer", ".devcontainer.json", ".cargo/config.toml", "sitecustomize.py", "usercustomize.py"),
)
_CI = (
    *(".github/workflows", ".github/actions", ".gitea/workflows", ".forgejo/workflows", ".gitlab-ci.yml"),
    *(".circleci", ".buildkite", ".travis.yml", "Jenkinsfile", "azure-pipelines.yml"),
    "bitbucket-pipelines.yml",
)
_NAMES = (*_AGENTS, *_HOOKS, *_CI, *(name for name in PROTECTED_NAMES if name != ".git"))
_PATTERNS = ("*.pth", "lefthook*.*", ".lefthook*.*", ".lintstagedrc*", ".huskyrc*")
_MAX_WALKED = 20_000


@dataclass(frozen=True, slots=True)
class ConfigFiles:
    names: frozenset[str]
    """The usual names of config files, in lower case."""
    local: tuple[str, ...]
    """Paths particular to this project: its git hooks folder, and the targets of symlinked config files."""
    instructions: frozenset[str]
    """The paths of the project's instructions, whose imports may have any name."""

    @staticmethod
    def of(top: Path, instructions: Collection[str]) -> "ConfigFiles":
        places = [top / name for name in _NAMES]
        with suppress(Refusal):
            if hooks := Git(top).hooks_path():
                places.append(top / hooks)
        real = (Path(os.path.realpath(place)) for place in places if os.path.lexists(place))
        local = [str(each.relative_to(top)) for each in real if top in each.parents]
        if len(places) > len(_NAMES):
            local.append(os.path.relpath(places[-1], top))
        return ConfigFiles(frozenset(map(str.casefold, _NAMES)), tuple(local), frozenset(instructions))

    def __contains__(self, path: str) -> bool:
        """Whether `path`, relative to the top of the project, is a config file."""
        parts = path.casefold().split("/")
        return (
            path in self.instructions
            or not self.names.isdisjoint((*parts, *map("/".join, pairwise(parts))))
            or any(fnmatchcase(parts[-1], pattern) for pattern in _PATTERNS)
            or any(f"{path}/".startswith(f"{each}/") for each in self.local)
        )


def look_at_config_files(
    workspace: str, worktree: Worktree | None, instructions: Collection[str]
) -> ConfigFilesSeen:
    """The config files that changed in a worktree, or the ctime of each in the workspace. This blocks."""
    real = Path(workspace).resolve()
    try:
        checkout = Git.around(workspace)
    except Refusal:
        checkout = None
    top = checkout.top if checkout else real
    config = ConfigFiles.of(top, instructions)
    if checkout and worktree:
        changes = changes_of(checkout, worktree)
        changed = checkout.differing(changes.before, changes.after)
        return ConfigFilesSeen({}, tuple(well_formed(path) for path in changed if path in config))
    # Such files are often ignored by git, so the usual places are looked at too.
    places = {*(real / name for name in _NAMES), *(top / name for name in config.local)}
    found = {path for place in places for path in _walk(place)}
    found.update(filter(os.path.isfile, (str(top / name) for name in instructions)))
    found.update(str(path) for path in real.glob("*venv/lib/*/site-packages/*.pth"))
    listed: list[str] = []
    with suppress(Refusal):
        if checkout:
            listed = checkout.fields("ls-files", "-co", "--exclude-standard", "--", f":(literal){real}")
    listed = listed or [os.path.relpath(path, top) for path in _walk(real)]
    found.update(str(top / path) for path in listed if path in config)
    return ConfigFilesSeen({well_formed(os.path.relpath(path, real)): _changed_at(path) for path in found})


def _walk(place: Path) -> Iterator[str]:
    if place.is_symlink() or place.is_file():
        yield str(place)
        return
    for folder, folders, files in islice(os.walk(place), _MAX_WALKED):
        # Claude Code keeps whole checkouts in `.claude/worktrees`.
        skipped = {".git", "worktrees"} if folder.endswith((".claude", ".callboard")) else {".git"}
        folders[:] = set(folders) - DEPENDENCY_FOLDERS - skipped
        yield from (os.path.join(folder, name) for name in files)


def _changed_at(path: str) -> int:
    """A file's ctime in epoch milliseconds, or its folder's if the file was deleted."""
    for each in (path, *PurePath(path).parents):
        with suppress(OSError):
            return os.lstat(each).st_ctime_ns // 1_000_000
    return 0
