"""Changing the catalog's files. A crash leaves the old entry or the new one, and no link is followed."""

import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import msgspec

from ..protocol.base import Json
from ..protocol.capsule import NAME, NAME_RULE, SUFFIX, Capsule, read_capsule
from ..protocol.catalog import Scope
from ..protocol.errors import BadInput, StorageError, suggest
from ..protocol.limits import MAX_SCRIPT_BYTES, MIB
from ..protocol.values import clip, parse_json, well_formed
from ..storage.files import read_user_text
from .catalog import SUFFIXES, Catalog, Shelved, is_link
from .resolver import shown_as

ARCHIVE = ".archive"
_FIRST = ("format", "version", "workflowApiVersion", "minDshVersion")


def capsule_bytes(capsule: Capsule) -> bytes:
    """Serialize a capsule. It is validated first, since a struct that was built in code never was."""
    fields = msgspec.json.decode(msgspec.json.encode(capsule))
    read_capsule(fields, "The capsule")
    return _pretty(fields)


def _pretty(fields: dict[str, Json]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(dict.fromkeys(_FIRST) | fields), indent=2) + b"\n"


def name_from(text: str) -> str:
    """Turn `text` into a valid workflow name, or "" if that is impossible."""
    return re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", text[:1000].lower()))[:64].rstrip("-")


class Shelves:
    """Saves, renames, archives and deletes workflows in the project's and the user's folders."""

    def __init__(self, root: Path, workspace: Path) -> None:
        self._catalog = Catalog(root, workspace)
        self._workspace = workspace

    def vet_name(self, name: str) -> None:
        if not re.match(NAME, name):
            hint = f" Try '{near}'." if (near := name_from(name)) else ""
            raise BadInput("BAD_NAME", f"A workflow's name is {NAME_RULE}, not '{_shown(name)}'.{hint}")
        if any(file.name == name and file.packaged for file in self._catalog.files()):
            raise BadInput("BUILT_IN", f"'{name}' is a built-in workflow. Choose another name.")

    def matching(self, name: str, scope: Scope | None) -> list[Shelved]:
        """The user's entries with this name or file name, in order of precedence."""
        files = sorted((f for f in self._catalog.files() if f.shelf in get_args(Scope)), key=is_link)
        return [f for f in files if name in (f.name, f.path.name) and _scope(scope or f.shelf) == f.shelf]

    def entry(self, name: str, scope: Scope | None) -> Shelved:
        for file in self.matching(name, scope):
            return file
        for file in self.matching(name, None):
            raise BadInput("NO_SUCH_WORKFLOW", f"'{name}' is a {file.shelf} workflow, not a {scope} one.")
        files = self._catalog.files()
        if any(file.name == name and file.shelf == "plugin" for file in files):
            raise BadInput(
                "IN_PLUGIN", f"'{name}' belongs to a plugin. `callboard save` makes your own copy."
            )
        if any(file.name == name for file in files):
            raise BadInput("BUILT_IN", f"'{name}' is built in, and cannot be changed.")
        hint = suggest(name, (file.name for file in files if not file.packaged))
        raise BadInput(
            "NO_SUCH_WORKFLOW",
            f"There is no saved workflow '{_shown(name)}'.{hint} `callboard list` shows them.",
        )

    def publish(self, name: str, suffix: str, content: bytes, scope: Scope, replace: bool) -> Path:
        self.vet_name(name)
        _refuse_oversize(name, content)
        path = self._catalog.folder(_scope(scope)) / f"{name}{suffix}"
        with self._changing(path, create=True):
            old = [each for end in SUFFIXES if _taken(each := path.with_name(name + end))]
            for each in old:
                self._refuse_links(each)
            if old and not replace:
                raise BadInput(
                    "NAME_TAKEN",
                    f"{self._shown(old[0])} exists. Choose another name, or --replace to archive it.",
                )
            places = {each: self._place_in_archive(each, name) for each in old}
            if place := places.pop(path, None):
                # Copy, not move, so that the name resolves to a file at every moment.
                _write(place, path)
            _write(path, content)
            for each, place in places.items():
                _move(each, place)
        return path

    def rename(self, file: Shelved, new: str) -> Path:
        self.vet_name(new)
        path = file.path.with_name(new + file.path.name.removeprefix(file.name))
        with self._changing(file.path):
            others = [other.path for other in self.matching(new, _scope(file.shelf)) if other != file]
            # On a case-insensitive file system `Job.js` is `job.js`, and may be renamed to it.
            if os.path.lexists(path) and file.name.lower() != new:
                others.append(path)
            if others:
                raise BadInput("NAME_TAKEN", f"{self._shown(others[0])} exists. Choose another name.")
            if not path.name.endswith(SUFFIX):
                _move(file.path, path)
                return path
            shown = self._shown(file.path)
            fields = parse_json(read_user_text(file.path, MAX_SCRIPT_BYTES, shown), shown)
            with suppress(TypeError, KeyError):
                fields["manifest"]["name"] = new
            read_capsule(fields, shown)
            _refuse_oversize(new, content := _pretty(fields))
            if file.name.lower() == new:
                _write(file.path, content)
                _move(file.path, path)
            else:
                _write(path, content, like=file.path)
                _remove(file.path)
        return path

    def archive(self, file: Shelved) -> Path:
        with self._changing(file.path):
            _move(file.path, place := self._place_in_archive(file.path, file.name))
        return place

    def delete(self, file: Shelved) -> Path:
        with self._changing(file.path):
            _remove(file.path)
        return file.path

    def _place_in_archive(self, path: Path, name: str) -> Path:
        self._refuse_links(folder := path.with_name(ARCHIVE))
        folder.mkdir(exist_ok=True)
        _sync(path.parent)
        stamp = f"{_base36(time.time_ns() // 10**6)}-{secrets.token_hex(4)}"
        return folder / f"{name[:64]}-{stamp}{path.name.removeprefix(name)}"

    @contextmanager
    def _changing(self, path: Path, create: bool = False) -> Generator[None]:
        """Holds the folder's lock, so that two writers cannot both find a name free."""
        try:
            self._refuse_links(path)
            if create:
                missing = [folder for folder in path.parents if not folder.exists()]
                path.parent.mkdir(parents=True, exist_ok=True)
                for folder in missing:
                    _sync(folder.parent)
            with _opened(path.parent) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise StorageError(
                "CATALOG_UNWRITABLE", f"Cannot change {self._shown(path)}: {error.strerror}."
            ) from None

    def _refuse_links(self, path: Path) -> None:
        """Refuse a symlink in `path`, below the workspace or home folder, or else from `workflows/` down."""
        holders = (f.parent for scope in ("project", "personal") for f in self._catalog.folders(scope))
        bases = (self._workspace, Path("~").expanduser(), *holders)
        base = next(base for base in bases if path.is_relative_to(base))
        for part in (path, *path.parents)[: len(path.relative_to(base).parts)]:
            if part.is_symlink():
                raise BadInput(
                    "SYMLINK",
                    f"{self._shown(part)} is a symbolic link, and the catalog changes nothing through one."
                    " Remove the link, or put the real thing in its place.",
                )

    def _shown(self, path: Path) -> str:
        return shown_as(path, self._workspace)


def _scope(scope: str) -> Scope:
    if scope in ("project", "personal"):
        return scope
    raise BadInput("BAD_CALL", f"A scope is project or personal, not '{_shown(scope)}'.")


def _taken(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _shown(text: str) -> str:
    return clip(well_formed(text), 100)


def _refuse_oversize(name: str, content: bytes) -> None:
    if len(content) > MAX_SCRIPT_BYTES:
        raise BadInput(
            "FILE_TOO_LARGE", f"'{name}' would be larger than the limit of {MAX_SCRIPT_BYTES // MIB} MiB."
        )


def _base36(number: int) -> str:
    return (_base36(number // 36) if number >= 36 else "") + "0123456789abcdefghijklmnopqrstuvwxyz"[
        number % 36
    ]


def _write(path: Path, content: bytes | Path, like: Path | None = None) -> None:
    """Replace a file atomically. It keeps its mode, or takes that of `like`."""
    # A fixed name is safe under the folder's lock, and lets the next write clean up after a crash.
    draft = path.with_name(".draft")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(content if isinstance(content, Path) else like or path, draft)
            if isinstance(content, Path):
                with open(content, "rb") as original:
                    shutil.copyfileobj(original, file)
            else:
                file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _move(path: Path, to: Path) -> None:
    os.replace(path, to)
    for folder in dict.fromkeys((to.parent, path.parent)):
        _sync(folder)


def _remove(path: Path) -> None:
    path.unlink()
    _sync(path.parent)


def _sync(folder: Path) -> None:
    with _opened(folder) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(folder: Path) -> Generator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
