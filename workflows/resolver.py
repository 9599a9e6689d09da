"""The `Resolver` port: from a path or a name to a linted script."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ..agents.project.plugin_root import with_plugin_root
from ..agents.project.plugins import Plugin, plugin_around
from ..protocol import capsule
from ..protocol.capsule import Wrapper, read_capsule, read_wrapper
from ..protocol.errors import BadInput, CallboardError, suggest
from ..protocol.limits import MAX_CATALOG_ENTRIES, MAX_SCRIPT_BYTES
from ..protocol.provider_keys import learn_keys, same_but_for_keys, without_keys
from ..protocol.scripts import Inspection, Source
from ..protocol.values import clip, parse_json, well_formed
from ..sandbox.checker.pool import Checker
from ..storage.files import read_user_text
from .catalog import REVIEW, Catalog, Shelved, is_link, name_of


class CatalogResolver:
    def __init__(self, checker: Checker, root: Path) -> None:
        self._checker = checker
        self._root = root

    def catalog(self, workspace: Path) -> Catalog:
        return Catalog(self._root, workspace)

    async def resolve(self, target: str, workspace: str, beside: str | None = None) -> Inspection:
        """Resolve the target of a script's `workflow()` call. Python workflows are refused."""
        bases = [Path(beside).parent, Path(workspace)] if beside else [Path(workspace)]
        plugin = await asyncio.to_thread(plugin_around, beside, f"'{target}'", lambda _: None)
        target = with_plugin_root(target, plugin and plugin.root)
        found = await self.find(target, Path(workspace), bases if name_of(target) else [], plugin)
        if (found if isinstance(found, Path) else found.path).suffix == ".py":
            raise BadInput("NOT_NESTABLE", f"'{clip(target, 200)}' is Python, which no script may start.")
        return await self.inspect(found, Path(workspace))

    async def find(
        self, target: str, workspace: Path, bases: list[Path], plugin: Plugin | None = None
    ) -> Shelved | Path:
        """Take `target` as a path from each of `bases`, then as a file's name, then as a `meta.name`."""
        names = await asyncio.to_thread(Catalog(self._root, workspace, plugin).names)
        if target != REVIEW and (path := await asyncio.to_thread(_file_at, target, bases)):
            shelved = names.get(name_of(path.name) or "")
            return shelved if shelved and shelved.path == path and not _unusable(shelved) else path
        if "/" not in target and (found := names.get(target) or names.get(name_of(target) or "")):
            return found
        shown = clip(well_formed(target), 200)
        if name_of(target) or "/" in target:
            folder = bases[0] / Path(target).parent if bases else None
            near = os.listdir(folder) if folder and await asyncio.to_thread(os.path.isdir, folder) else []
            hint = suggest(Path(target).name, filter(name_of, near))
            raise BadInput("NO_SUCH_SCRIPT", f"There is no script at {shown}.{hint}")
        for file in [file for file in names.values() if not file.packaged][:MAX_CATALOG_ENTRIES]:
            prefix = "".join(file.name.partition(":")[:2]) if file.shelf == "plugin" else ""
            with suppress(CallboardError):
                if target.startswith(prefix) and (
                    prefix + (await self.inspect(file, workspace)).runnable().name == target
                ):
                    return file
        raise BadInput(
            "NO_SUCH_SCRIPT",
            f"There is no script or workflow named '{shown}'.{suggest(target, names)}"
            " `callboard list` shows the names.",
        )

    async def inspect(self, found: Shelved | Path, workspace: Path) -> Inspection:
        path = found if isinstance(found, Path) else found.path
        shown = shown_as(path, workspace)
        if isinstance(found, Shelved):
            if problem := _unusable(found):
                raise BadInput("UNSUPPORTED_WORKFLOW", f"{shown} {problem}")
            if found.packaged:
                # Store no path, so that after an upgrade a run resumes with its stored text.
                return await self.lint(*await asyncio.to_thread(_read_built_in, path), path.name)
        text, wrapper = await asyncio.to_thread(_read, path, shown)
        if wrapper and isinstance(found, Shelved) and wrapper.manifest.name != found.name:
            raise BadInput(
                "BAD_CAPSULE",
                f"{shown}: manifest.name: '{wrapper.manifest.name}' is not the file's name. Rename either.",
            )
        return await self.lint(text, wrapper, shown, well_formed(str(path)))

    async def lint(
        self, text: str, wrapper: Wrapper | None, file: str, path: str | None = None
    ) -> Inspection:
        # Redact API keys before linting, since lint's offsets refer to the stored text.
        learn_keys(os.environ)
        text, wrapper = without_keys((text, wrapper))
        inspection = await self._checker.inspect(text, file, path)
        if not (wrapper and inspection.source):
            return inspection
        manifest = wrapper.manifest
        source = replace(
            inspection.source,
            name=manifest.name,
            description=manifest.description,
            phases=inspection.source.phases
            or (() if manifest.phases == capsule.NO_PHASES else manifest.phases),
            capsule=wrapper,
        )
        return replace(inspection, source=source)


def has_changed(source: Source) -> bool:
    """Whether the source's file still exists, and its script or manifest has changed."""
    if not (path := Path(source.path or "")).is_file():
        return False
    try:
        text, wrapper = _read(path, source.file)
    except BadInput:
        return True
    return not same_but_for_keys(
        (source.text, wrapper and source.manifest), (text, wrapper and wrapper.manifest)
    )


def shown_as(path: Path, workspace: Path) -> str:
    return well_formed(str(path.relative_to(workspace) if path.is_relative_to(workspace) else path))


def shown_entry(file: Shelved, workspace: Path) -> str:
    return "the built-in" if file.packaged else shown_as(file.path, workspace)


def _file_at(target: str, bases: list[Path]) -> Path | None:
    paths = (os.path.abspath(base / os.path.expanduser(target)) for base in bases)
    return next((Path(path) for path in paths if os.path.exists(path) and not os.path.isdir(path)), None)


def _read(path: Path, shown: str) -> tuple[str, Wrapper | None]:
    text = read_user_text(path, MAX_SCRIPT_BYTES, shown)
    if path.suffix != ".json":
        return text, None
    read = read_capsule(parse_json(text, shown), shown)
    return read.source.removeprefix("\ufeff"), read.wrapper


def _read_built_in(path: Path) -> tuple[str, Wrapper]:
    beside = path.with_suffix(".json")
    wrapper = read_wrapper(parse_json(beside.read_text("utf-8"), beside.name), beside.name)
    return path.read_text("utf-8"), wrapper


def _unusable(file: Shelved) -> str | None:
    if is_link(file):
        return "is a symbolic link, which the catalog does not follow. Copy the file, or run it by its path."
    if file.foreign and not file.path.name.endswith((capsule.SUFFIX, ".py")):
        return (
            "is a Node module with the host's authority, which Callboard does not run. Rewrite it as a Python"
            " workflow, or as a sandboxed script in .callboard/workflows/."
        )
    if file.path.suffix == ".ts":
        return "is TypeScript, which Callboard does not run. Remove its types, and save it as .js."
    return None
