"""Tells whether a workspace has changed, and which of its tests. It blocks, and nothing writes."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath

from ...protocol.teams.gate import ChangedTest, CommandLines
from ...protocol.turns import Access
from ...protocol.values import well_formed
from ..files.dependency_folders import DEPENDENCY_FOLDERS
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
    r"|(jest|vitest|playwright|cypress|karma)\.(config|conf|setup|workspace)\..*"
    r"|(site|user)customize\.py|\.coveragerc|\.gitignore"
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
    **dict.fromkeys(("gradle", "gradlew"), ("build.gradle", "build.gradle.kts")),
    **dict.fromkeys(("jest", "vitest", "mocha"), ("package.json",)),
}
_RUN_OTHERS = frozenset({"make", "just", "tox", "nox", "hatch", "poe"})
"""These, like a script, may run any program."""


def stamp_files(access: Access) -> str:
    """It goes by ctime, so an edit that was undone counts too. Caches and what git ignores do not."""
    bounds, stamp = Bounds(access), hashlib.sha256()
    for path, real in sorted(files_under(bounds.top, bounds, command_environment()).items()):
        if DEPENDENCY_FOLDERS.isdisjoint(bounds.relative(path).split("/")):
            with suppress(OSError):
                status = os.stat(real)
                stamp.update(os.fsencode(f"{path}\0{status.st_size} {status.st_ctime_ns}\0"))
    return stamp.hexdigest()


def hash_tests(access: Access, checks: CommandLines) -> dict[str, str]:
    """By path, a short hash of each test file, and of each file that configures the checks."""
    bounds = Bounds(access)
    names = _files(bounds)
    wanted = [*_configuring(bounds, names, checks), *filter(_TEST.search, names)][:MOST_TEST_FILES]
    return {name: mark for name in wanted if (mark := _hash(bounds, name))}


def changed_tests(access: Access, checks: CommandLines, before: Mapping[str, str]) -> tuple[ChangedTest, ...]:
    bounds = Bounds(access)
    found = [
        ChangedTest(name, "changed" if now else "removed")
        for name, mark in before.items()
        if (now := _hash(bounds, name)) != mark
    ]
    new = (name for name in _configuring(bounds, _files(bounds), checks) if name not in before)
    found += (ChangedTest(name, "added") for name in new if _hash(bounds, name))
    return tuple(sorted(found, key=lambda each: each.path))


def _files(bounds: Bounds) -> list[str]:
    names = map(bounds.relative, files_under(bounds.top, bounds, command_environment()))
    return sorted(name for name in names if name == well_formed(name))


def _with_ignored(bounds: Bounds, names: list[str]) -> list[str]:
    """Add the entries of the top, and of each folder that leads to a test: a runner obeys ignored ones."""
    folders = {
        PurePath(),
        *(folder for name in filter(_TEST.search, names) for folder in PurePath(name).parents),
    }
    found = set(names)
    for folder in folders:
        with suppress(OSError):
            found.update(str(folder / name) for name in os.listdir(os.path.join(bounds.top, folder)))
    return sorted(name for name in found if name == well_formed(name))


def _configuring(bounds: Bounds, names: list[str], checks: CommandLines) -> Iterator[str]:
    """The files that can change a check's verdict and are not tests: its scripts and its settings."""
    words = {
        os.path.normpath(word)
        for argv in checks
        for word in re.findall(r"""[^\s;&|()<>'"]+""", " ".join(argv))
    }
    scripts = set(filter(_SCRIPT.search, words))
    programs = {PurePath(word).name for word in words}
    if programs & _RUN_OTHERS or any(not _TEST.search(name) for name in scripts.intersection(names)):
        programs.update(_READ_BY)
    read = {name for program in programs for name in _READ_BY.get(program, ())}
    # `python -m pytest` would run a pytest.py in its place.
    modules = programs.intersection((*_READ_BY, "unittest"))
    named = scripts | {module + end for module in modules for end in (".py", "/__init__.py", "/__main__.py")}
    for name in _with_ignored(bounds, names):
        if name in named or (last := os.path.basename(name)) in read or _TEST_CONFIG.fullmatch(last):
            yield name


def _hash(bounds: Bounds, name: str) -> str | None:
    real = os.path.realpath(os.path.join(bounds.top, name))
    digest = digest_of(real) if bounds.holds(real) else None
    return digest and digest.sha256[:16]
