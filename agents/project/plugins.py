"""Finds Claude Code's plugins: the one that a script lies in, and those installed. All here blocks."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec

from ...protocol.base import Data
from ...protocol.errors import BadInput, plain_problem
from ...protocol.limits import MIB
from ...protocol.values import clip, parse_json, well_formed
from ...storage.files import read_user_text
from .plugin_root import names_plugin_root

T = TypeVar("T")
_Paths: TypeAlias = str | tuple[str, ...] | None

_MANIFEST = ".claude-plugin/plugin.json"
_MARKETPLACE = ".claude-plugin/marketplace.json"


class Plugin(Data, frozen=True):
    """All paths are absolute and real. Those of its parts are folders or single files."""

    name: str
    root: str
    agents: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    workflows: tuple[str, ...] = ()


class RunPlugins(Data, frozen=True):
    own: Plugin | None = None
    """The one that the run's script lies in. It is the first of `every`."""
    every: tuple[Plugin, ...] = ()


NO_PLUGINS = RunPlugins()


class _PluginManifest(Data, frozen=True):
    """A `plugin.json`, or a marketplace's entry, which also has `source`."""

    name: str = ""
    source: object = None
    default_enabled: bool = True
    agents: _Paths = None
    skills: _Paths = None
    commands: object = None
    workflows: _Paths = None


class _MarketplaceMetadata(Data, frozen=True):
    plugin_root: str = "."


class _Marketplace(Data, frozen=True):
    plugins: tuple[_PluginManifest, ...] = ()
    metadata: _MarketplaceMetadata = _MarketplaceMetadata()


class _Installation(Data, frozen=True):
    install_path: str = ""
    project_path: str | None = None
    """Set for the scopes `project` and `local`."""


class _Installations(Data, frozen=True):
    plugins: dict[str, tuple[_Installation, ...] | _Installation] | None = None
    """By `name@marketplace`. The file's first version has one record for each, not a list."""


class _MarketplaceSource(Data, frozen=True):
    source: str = ""
    path: str = ""


class _KnownMarketplace(Data, frozen=True):
    source: _MarketplaceSource = _MarketplaceSource()


class _PluginSettings(Data, frozen=True):
    enabled_plugins: dict[str, object] | None = None
    extra_known_marketplaces: dict[str, _KnownMarketplace] | None = None


def plugin_around(script: str | None, text: str, warn: Callable[[str], None]) -> Plugin | None:
    """The plugin whose folder holds the file `script`.

    Many projects have a folder called `agents`. So one that no manifest or marketplace declares counts as
    a plugin only if the script's `text` treats it as one.
    """
    if not script:
        return None
    path = Path(os.path.realpath(script))
    folders = list(_folders_above(path))
    listed = {root: entry for folder in reversed(folders) for root, entry in _entries(folder, warn)}
    for folder in folders:
        if folder in listed or os.path.isfile(folder / _MANIFEST):
            return _plugin(folder, _manifest(folder, listed.get(folder), warn), warn)
    for folder in folders:
        has_parts = any(os.path.isdir(folder / part) for part in ("agents", "skills", "workflows"))
        named = any(f"{quote}{folder.name}:" in text for quote in "'\"`")
        rooted = path.is_relative_to(folder / "workflows") and names_plugin_root(text)
        if has_parts and (named or rooted) and not folder.name.startswith("."):
            return _plugin(folder, _PluginManifest(), warn)
    return None


def installed_plugins(workspace: Path, project: Path | None, warn: Callable[[str], None]) -> list[Plugin]:
    """The plugins that are enabled for `workspace`. `project` has its `.claude` settings, if they count."""
    home = Path(os.path.expanduser("~/.claude"))
    files = [home / "settings.json"]
    if project:
        files += (project / ".claude/settings.json", project / ".claude/settings.local.json")
    enabled: dict[str, object] = {}
    marketplaces: dict[str, _KnownMarketplace] = {}
    for settings in filter(None, (_read(file, _PluginSettings, warn) for file in files)):
        enabled |= settings.enabled_plugins or {}
        marketplaces |= settings.extra_known_marketplaces or {}
    records = _read(home / "plugins/installed_plugins.json", _Installations, warn)
    installed = (records and records.plugins) or {}

    found: dict[str, Plugin] = {}
    for key in (key for key in {**enabled, **installed} if enabled.get(key, True)):
        name, _, marketplace = key.partition("@")
        entry = _PluginManifest(name)
        root = _installed_at(installed.get(key, ()), workspace, anywhere=key in enabled)
        source = marketplaces.get(marketplace, _KnownMarketplace()).source
        if not root and key in enabled and source.source == "directory" and "\0" not in source.path:
            entries = _entries(workspace / os.path.expanduser(source.path), warn)
            root, entry = next((each for each in entries if each[1].name == name), (None, entry))
        if root and ((manifest := _manifest(root, entry, warn)).default_enabled or key in enabled):
            plugin = _plugin(root, manifest, warn)
            found.setdefault(plugin.name, plugin)
    return list(found.values())


def _installed_at(
    records: tuple[_Installation, ...] | _Installation, workspace: Path, anywhere: bool
) -> Path | None:
    """The copy that was installed for this project, else for the user, else (if `anywhere`) for another."""
    records = records if isinstance(records, tuple) else (records,)
    here = [
        each
        for each in records
        if each.project_path
        and os.path.isdir(each.project_path)
        and workspace.is_relative_to(os.path.realpath(each.project_path))
    ]
    ranked = (*here, *(each for each in records if not each.project_path), *(records if anywhere else ()))
    folders = (os.path.expanduser(each.install_path) for each in ranked)
    return next((Path(os.path.realpath(each)) for each in folders if os.path.isdir(each)), None)


def _folders_above(path: Path) -> Iterator[Path]:
    """Up to the top of its repository. Agents may read a plugin's folder, so the home folder is never one."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for folder in path.parents:
        if home.is_relative_to(folder):
            return
        yield folder
        if os.path.lexists(folder / ".git"):
            return


def _entries(folder: Path, warn: Callable[[str], None]) -> Iterator[tuple[Path, _PluginManifest]]:
    """The plugins that the marketplace in `folder` keeps in its own folders."""
    marketplace = _read(folder / _MARKETPLACE, _Marketplace, warn) or _Marketplace()
    top = Path(os.path.realpath(folder))
    for entry in marketplace.plugins:
        if isinstance(source := entry.source, str):
            below = os.path.join(marketplace.metadata.plugin_root, source)
            if root := _inside(top, below) or _inside(top, source):
                yield root, entry


def _manifest(root: Path, entry: _PluginManifest | None, warn: Callable[[str], None]) -> _PluginManifest:
    entry = entry or _PluginManifest()
    manifest = _read(root / _MANIFEST, _PluginManifest, warn) or entry
    return msgspec.structs.replace(manifest, name=manifest.name.strip() or entry.name)


def _plugin(root: Path, manifest: _PluginManifest, warn: Callable[[str], None]) -> Plugin:
    name = well_formed(manifest.name or root.name)

    def paths(default: str, declared: _Paths, adds: bool = False) -> tuple[str, ...]:
        found = [_inside(root, default)] if adds or declared is None else []
        for each in (declared,) if isinstance(declared, str) else declared or ():
            found.append(path := _inside(root, each))
            if not path:
                warn(well_formed(f"The plugin '{name}' lists '{clip(each, 200)}', which is not in {root}."))
        return tuple(dict.fromkeys(str(path) for path in found if path))

    try:
        commands = msgspec.convert(manifest.commands, _Paths)
    except msgspec.ValidationError:  # A manifest may also define its commands in place.
        commands = None
    one_skill = (str(root),) if os.path.isfile(root / "SKILL.md") else ()
    return Plugin(
        name,
        str(root),
        agents=paths("agents", manifest.agents),
        skills=paths("skills", manifest.skills, adds=True) or one_skill,
        commands=paths("commands", commands),
        workflows=paths("workflows", manifest.workflows),
    )


def _inside(top: Path, relative: str) -> Path | None:
    """The real path, if it exists and no `..` or link leads it out of `top`."""
    if not os.path.exists(top / relative):
        return None
    path = Path(os.path.realpath(top / relative))
    return path if path.is_relative_to(top) else None


def _read(path: Path, kind: type[T], warn: Callable[[str], None]) -> T | None:
    if not os.path.isfile(path):
        return None
    try:
        text = read_user_text(path, 4 * MIB, str(path)).strip() or "{}"
        return msgspec.convert(parse_json(text, str(path)), kind)
    except BadInput as error:
        problem = error.message
    except msgspec.ValidationError as error:
        problem = f"{path}: {plain_problem(error)}."
    warn(well_formed(f"{clip(problem, 500)} What it says of plugins is left out."))
    return None
