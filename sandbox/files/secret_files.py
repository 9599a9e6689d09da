"""Decides which files are closed to agents: secret files, and those under a deny rule. It all blocks."""

import fnmatch
import functools
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

from ...protocol.settings import Secrets
from ...protocol.turns import Access
from .deny_rules import parse_rules
from .dependency_folders import DEPENDENCY_FOLDERS

_SECRET_NAMES = (
    *(".env", ".env.*", ".env-*", ".env_*", ".env~", "*.env", ".envrc", ".dev.vars"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.ppk"),
    *("*.p8", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials", ".vault-token"),
    *("credentials.json", ".credentials.json", "client_secret*.json", "service[-_]account*.json"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "*.tfstate", "*.tfstate.backup"),
)
_SECRET_PLACES = (".ssh", ".aws", ".gnupg", ".kube/config", ".docker/config.json")
_HOME_PLACES = (
    *_SECRET_PLACES,
    *(".azure", ".config/gcloud", ".config/gh/hosts.yml", ".config/git/credentials", ".password-store"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".cache/huggingface/token"),
    *(".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".ray/auth_token"),
)
_SECRET_NAME = re.compile("|".join(map(fnmatch.translate, _SECRET_NAMES)), re.IGNORECASE)
_SECRET_PLACE = re.compile(f"/(?:{'|'.join(map(re.escape, _SECRET_PLACES))})(?:/|$)")
_TEMPLATE_OR_SOURCE = re.compile(
    # The word must end the name, or stand just before a suffix of settings: `example.com.key` is a key.
    r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|dist|defaults|schema)(?:\.(?:env|local|json|toml|ya?ml))?$"
    r"|\.(?:pub|md|rst|py|[cm]?[jt]s|go|rs|rb|c|h|java)$",
    re.IGNORECASE,
)
_DEPENDENCIES = DEPENDENCY_FOLDERS | {"site-packages", "dist-packages"}
_WRITING_TOOLS = ("Edit", "Write", "MultiEdit")
_MAX_OUTSIDE_FOLDERS = 2000
"""How far to look outside the workspace: in the rest of its repository, or for a rule like `//**/*.key`."""
_SETTLED_NS = 2_000_000_000
"""A folder that changed more recently than this could change again with the same time stamp."""


class _Patterns:
    """Gitignore patterns that apply below one folder."""

    def __init__(self, base: str, lines: Iterable[str], reason: str = "") -> None:
        from pathspec import GitIgnoreSpec

        self.base = base.rstrip("/") + "/"
        self.reason = reason
        self._spec = GitIgnoreSpec([])
        for line in lines:
            try:
                self._spec += GitIgnoreSpec.from_lines([line])
            except (ValueError, re.error):  # Git skips such a line, but its author meant a file.
                self._spec += GitIgnoreSpec.from_lines([re.sub(r"([^\w/])", r"\\\1", line)])
        self.has_exceptions = any(pattern.include is False for pattern in self._spec.patterns)
        patterns = cast("Iterable[Any]", self._spec.patterns)
        self._regexes: list[re.Pattern[str]] = [each.regex for each in patterns if each.include]

    def match(self, path: str) -> bool:
        if path.startswith(self.base):
            name = path[len(self.base) :]
            # Most paths match nothing, which the bare regexes tell several times sooner.
            for regex in self._regexes:
                if regex.search(name):
                    return self._spec.match_file(name)
        return False


class ClosedFiles:
    """Decides whether agents may read or write an absolute path. Each answer is None or a reason why not."""

    def __init__(
        self, workspace: str, project: str, home: str, secrets: Secrets | None, deny: tuple[str, ...]
    ) -> None:
        """`project` is the user's name for `workspace`, which differs in a worktree."""
        self._workspace, self._project, self._home = workspace, project, home
        self._defaults = secrets is not None
        secrets = secrets or Secrets()
        listed = "it is listed under [secrets] deny. Only the user can change that, in callboard.toml."
        self._allowed = self._compile(secrets.allow)
        self._unreadable = self._compile(secrets.deny, listed)
        self._unwritable: list[_Patterns] = []
        for rule in parse_rules(deny):
            if rule.pattern and rule.tool in ("Read", *_WRITING_TOOLS):
                line = rule.pattern.removeprefix("./")
                # In a deny rule, `secrets/**` is a folder of that name at any depth.
                line = f"**/{line}" if re.fullmatch(r"[^/~]+/\*\*", line) else line
                rules = self._unreadable if rule.tool == "Read" else self._unwritable
                rules += self._compile([line], rule.reason)
        self._listings: dict[str, _Listing] = {}

    def why_unreadable(self, path: str) -> str | None:
        if reason := self._denied(self._unreadable, path):
            return reason
        if not self._is_secret(path):
            return None
        name = path.removeprefix(f"{self._workspace}/")
        return (
            f'it may hold secrets. The user can open it with [secrets] allow = ["{name}"] in callboard.toml.'
        )

    def why_unwritable(self, path: str) -> str | None:
        """Why a path cannot be written. Unreadable files cannot, but a new secret file such as `.env` can."""
        reason = self._denied(self._unwritable, path) or self._denied(self._unreadable, path)
        return reason or (self.why_unreadable(path) if os.path.exists(path) else None)

    def existing(self, skipped: frozenset[str]) -> tuple[list[str], list[str]]:
        """See `closed_paths`. The folders in `skipped` are not entered."""
        rules = (*self._unreadable, *self._unwritable)
        if not (rules or self._defaults):
            return [], []
        found = set(self._walk(self._workspace, skipped))
        for base in {each.base.rstrip("/") or "/" for each in rules}:
            if not f"{base}/".startswith(f"{self._project}/"):
                outside = skipped | {self._workspace, self._project}
                found.update(self._walk(base, outside, _MAX_OUTSIDE_FOLDERS))
        if self._defaults:
            found.update(os.path.join(self._home, place) for place in _HOME_PLACES)
            parents = _parents_in_repository(self._workspace)
            for folder in (self._home, *parents):
                found.update(self._listing(folder).suspects)
            if parents:
                found.update(self._walk(parents[-1], skipped | {self._workspace}, _MAX_OUTSIDE_FOLDERS))
        unreadable: set[str] = set()
        unwritable: set[str] = set()
        for path in filter(os.path.exists, found):
            real, probe = os.path.realpath(path), _inside(path) if os.path.isdir(path) else path
            if self.why_unreadable(probe):
                # Masking a folder above the workspace, or a link's /dev/null, would stop every command.
                above = f"{self._workspace}/".startswith(f"{real.rstrip('/')}/")
                if not above and (os.path.isfile(real) or os.path.isdir(real)):
                    unreadable.add(real)
            elif self._denied(self._unwritable, probe):
                unwritable.add(real)
        return _outermost(unreadable, unreadable), _outermost(unwritable, unreadable | unwritable)

    def _compile(self, lines: Iterable[str], reason: str = "") -> list[_Patterns]:
        by_base: dict[str, list[str]] = {}
        for line in lines:
            base = self._project
            if line.startswith(("//", "~/", "../")):
                start = {"/": "/", "~": self._home, ".": f"{self._project}/.."}[line[0]]
                *folders, last = line.partition("/")[2].strip("/").split("/")
                plain = next((at for at, name in enumerate(folders) if set(name) & set("*?[")), len(folders))
                base = os.path.realpath(os.path.join(start, *folders[:plain]))
                line = "/".join(("", *folders[plain:], last or "**"))
            by_base.setdefault(base, []).append(line.removeprefix(".") if line.startswith("./") else line)
        return [_Patterns(base, each, reason) for base, each in by_base.items()]

    def _named(self, path: str) -> str:
        inside = path.startswith(f"{self._workspace}/")
        return self._project + path[len(self._workspace) :] if inside else path

    def _denied(self, rules: list[_Patterns], path: str) -> str | None:
        if not rules:
            return None
        named = self._named(path)
        return next((each.reason for each in rules if each.match(named)), None)

    def _is_secret(self, path: str) -> bool:
        if not self._looks_secret(path):
            return False
        named = self._named(path)
        return not (
            any(each.match(named) for each in self._allowed)
            or _DEPENDENCIES.intersection(named.removeprefix(self._project).split("/"))
            or os.path.isdir(path)
            or _holds_no_secret(path)
        )

    def _looks_secret(self, path: str) -> bool:
        """Whether the path looks like a secret file, by its name alone."""
        if not self._defaults:
            return False
        name = path.rpartition("/")[2]
        if _SECRET_NAME.match(name) or _SECRET_PLACE.search(path.removeprefix(self._workspace)):
            return not _TEMPLATE_OR_SOURCE.search(name)
        if path.startswith(f"{self._workspace}/") and self._workspace != self._home:
            return False
        return f"{path}/".startswith(tuple(f"{self._home}/{place}/" for place in _HOME_PLACES))

    def _walk(self, top: str, skipped: frozenset[str], most: float = float("inf")) -> Iterator[str]:
        pending = deque([top])
        while pending and most > 0:
            most -= 1
            folder = pending.popleft()
            listing = self._listing(folder)
            yield from listing.suspects
            if listing.whole:
                yield folder
            pending.extend(each for each in listing.folders if each not in skipped)

    def _listing(self, folder: str) -> "_Listing":
        """A folder is read again only when its time stamp has changed."""
        try:
            stamp = os.stat(folder).st_ctime_ns
            if (known := self._listings.get(folder)) and known.stamp == stamp:
                return known
            settled = time.time_ns() - stamp > _SETTLED_NS
            listing = self._scan(folder, stamp)
        except OSError:
            return _Listing(0, False, [], [])
        if settled:
            self._listings[folder] = listing
        return listing

    def _scan(self, folder: str, stamp: int) -> "_Listing":
        def covered(rules: list[_Patterns]) -> bool:
            plain = [each for each in rules if not each.has_exceptions]
            return self._denied(plain, _inside(folder)) is not None

        if folder != self._workspace and covered(self._unreadable):
            return _Listing(stamp, True, [], [])
        whole = covered(self._unwritable)
        rules = self._unreadable if whole else [*self._unreadable, *self._unwritable]
        named = f"{self._named(os.path.join(folder, ''))}"
        # A rule for another part of the disk is no reason to look at each name, or into dependencies.
        near = [each for each in rules if named.startswith(each.base)]
        listing = _Listing(stamp, whole, [], [])
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name != ".git" and (near or entry.name not in _DEPENDENCIES):
                        listing.folders.append(entry.path)
                elif self._looks_secret(entry.path) or self._denied(
                    near, _inside(entry.path) if entry.is_dir() else entry.path
                ):
                    listing.suspects.append(entry.path)
        return listing


class _Listing(NamedTuple):
    stamp: int
    whole: bool
    """A rule covers everything in the folder."""
    suspects: list[str]
    """The files and symlinks whose names suggest that they are closed."""
    folders: list[str]


def closed_files(access: Access) -> ClosedFiles:
    workspace = project = os.path.realpath(access.workspace)
    if view := access.worktree:
        project = os.path.normpath(os.path.join(view.checkout, os.path.relpath(workspace, view.path)))
    home = os.path.realpath(os.path.expanduser("~"))
    return _closed_files(workspace, project, home, access.secrets, access.deny)


_closed_files = functools.lru_cache(maxsize=32)(ClosedFiles)


def closed_paths(access: Access) -> tuple[list[str], list[str]]:
    """Give the real paths of the files and folders that a command may not read, and those it may only read.

    Each exists, and none lies in a folder of the same list or of the first.
    """
    root = [os.path.realpath(os.path.join(access.workspace, access.data_root))] if access.data_root else []
    return closed_files(access).existing(frozenset([*root, "/proc", "/sys", "/dev"]))


def _inside(folder: str) -> str:
    """A path that only a pattern for everything in `folder` matches."""
    return os.path.join(folder, "\x01\x01\x01\x01\x01\x01\x01/\x01")


def _holds_no_secret(path: str) -> bool:
    """Whether a `.pem` file holds only certificates, or a `.npmrc` only settings, as they often do."""
    if not path.endswith((".pem", ".npmrc")) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            data = file.read(4 << 20)
    except OSError:
        return False
    if path.endswith(".pem"):
        return b"PRIVATE KEY" not in data and bool(re.search(rb"BEGIN [A-Z0-9 ]*(?:CERT|PUBLIC|CRL)", data))
    return not re.search(rb"auth\b|token|password|secret|key|://[^/\s]*@", data, re.IGNORECASE)


def _parents_in_repository(folder: str) -> list[str]:
    parents: list[str] = []
    while not os.path.lexists(os.path.join(folder, ".git")):
        if folder == "/":
            return []
        parents.append(folder := os.path.dirname(folder))
    return parents


def _outermost(paths: set[str], folders: set[str]) -> list[str]:
    def is_nested(path: str) -> bool:
        while path := path.rpartition("/")[0]:
            if path in folders:
                return True
        return False

    return sorted(path for path in paths if not is_nested(path))
