"""Catalog entries: descriptions of the workflows that can be started by name."""

from typing import Literal, TypeAlias

from .base import Data, Json
from .capsule import Manifest

Scope: TypeAlias = Literal["project", "personal"]
Shelf: TypeAlias = Literal["built-in", "pattern", "project", "personal", "plugin"]
Execution: TypeAlias = Literal["trusted-package", "capability-generated", "trusted-local"]


class CatalogEntry(Data, frozen=True):
    name: str
    source: Shelf
    execution: Execution
    """`capability-generated` runs in the sandbox, as `trusted-package` does. `trusted-local` is Python."""
    valid: bool
    path: str | None = None
    description: str | None = None
    manifest: Manifest | None = None
    args_schema: Json = None
    """The JSON Schema of its args, if it declares them."""
    error: str | None = None
    shadowed_by: str | None = None
    """The entry with the same name that takes precedence over this one."""


class Listing(Data, frozen=True):
    entries: tuple[CatalogEntry, ...]
    """Sorted by name. An entry comes before those that it shadows."""
    truncated: bool
