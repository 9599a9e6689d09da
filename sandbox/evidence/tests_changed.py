"""Tells which of a workspace's tests have changed. Everything here blocks, and nothing writes."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from ...protocol.teams.gate import ChangedTest, CommandLines
from ...protocol.turns import Access
from ...protocol.values import well_formed
from ..files.listing import files_under
from ..files.paths import Bounds
from ..processes.environment import command_environment
from .checks import digest_of

MOST_TEST_FILES = 20_000
_TEST = re.compile(
    r"(^|/)(([\w.-]*[_.-])?(tests?|specs?)|testing|testdata|e2e|__(tests|snapshots|mocks)__)/"
    r"|(^|[/_.-])(tests?|specs?)([_.-][^/]*)$"
    r"|(?-i:\w(Tests?|Spec)\.\w+|(^|/)Test[A-Z]\w*\.\w+)$|\.(snap|bats|t)$",
    re.IGNORECASE,
)
_TEST_CONFIG = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|phpunit\.xml.*|\.rspec|\.mocharc.*"
    r"|(jest|vitest|playwright|cypress|karma)\.(config|conf|setup)\..*"
)
_SCRIPT = re.compile(r"(^|/)[^./]+$|\.(\w*sh|py|[cm]?[jt]s|rb|pl|mk|toml|ini|cfg|ya?ml)$")
"""Of the files that a command names, those that it may run or take settings from. The rest are its data."""
# By a word of a command, the general files that tell that program what to check.
_READ_BY = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile",),
    **dict.fromkeys(("npm", "npx", "yarn", "pnpm", "bun"), ("package.json",)),
    **dict.fromkeys(("pytest", "tox", "mypy", "ruff", "pyright"), ("pyproject.toml", "setup.cfg")),
    "cargo": ("Cargo.toml",),
    "mvn": ("pom.xml",),
}


def hash_tests(access: Access, checks: CommandLines) -> dict[str, str]:
    """By path, a short hash of each test file, and of each file that configures the checks."""
    bounds = Bounds(access)
    names = _files(bounds)
    wanted = [*_configuring(names, checks), *filter(_TEST.search, names)][:MOST_TEST_FILES]
    return {name: mark for name in wanted if (mark := _hash(bounds, name))}


def changed_tests(access: Access, checks: CommandLines, before: Mapping[str, str]) -> tuple[ChangedTest, ...]:
    bounds = Bounds(access)
    found = [
        ChangedTest(name, "changed" if now else "removed")
        for name, mark in before.items()
        if (now := _hash(bounds, name)) != mark
    ]
    new = (name for name in _configuring(_files(bounds), checks) if name not in before)
    found += (ChangedTest(name, "added") for name in new if _hash(bounds, name))
    return tuple(sorted(found, key=lambda each: each.path))


def _files(bounds: Bounds) -> list[str]:
    names = map(bounds.relative, files_under(bounds.top, bounds, command_environment()))
    return sorted(name for name in names if name == well_formed(name))


def _configuring(names: list[str], checks: CommandLines) -> Iterator[str]:
    """The files that can change a check's verdict and are not tests: its scripts and its settings."""
    words = {
        os.path.normpath(word)
        for argv in checks
        for word in re.findall(r"""[^\s;&|()<>'"]+""", " ".join(argv))
    }
    read = {name for word in words for name in _READ_BY.get(PurePath(word).name, ())}
    # `python -m pytest` would run a pytest.py in its place.
    shadows = (f"{word}.py" for word in words if word in (*_READ_BY, "unittest"))
    named = {*filter(_SCRIPT.search, words), *read, *shadows}
    return (name for name in names if name in named or _TEST_CONFIG.fullmatch(PurePath(name).name))


def _hash(bounds: Bounds, name: str) -> str | None:
    real = os.path.realpath(os.path.join(bounds.top, name))
    digest = digest_of(real) if bounds.holds(real) else None
    return digest and digest.sha256[:16]
