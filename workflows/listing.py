"""The catalog's listing. Each file is read and linted, and none is run or imported."""

import asyncio
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.capsule import json_schema
from ..protocol.catalog import CatalogEntry, Listing
from ..protocol.errors import CallboardError
from ..protocol.limits import MAX_CATALOG_ENTRIES
from ..protocol.settings import Settings
from ..protocol.values import clip, well_formed
from .catalog import Shelved
from .preflight import refuse_above_ceilings
from .resolver import CatalogResolver, shown_entry


async def listing(resolver: CatalogResolver, workspace: Path, settings: Settings) -> Listing:
    catalog = resolver.catalog(workspace)
    files, names = await asyncio.to_thread(lambda: (catalog.files(), catalog.names()))
    entries: list[CatalogEntry] = []
    for file in sorted(files[:MAX_CATALOG_ENTRIES], key=lambda f: (f.name, names.get(f.name) != f)):
        entry = await _entry(resolver, file, workspace, settings)
        if (first := names.get(file.name, file)) != file:
            entry = replace(entry, shadowed_by=shown_entry(first, workspace))
        entries.append(entry)
    return Listing(tuple(entries), len(files) > MAX_CATALOG_ENTRIES)


async def _entry(
    resolver: CatalogResolver, file: Shelved, workspace: Path, settings: Settings
) -> CatalogEntry:
    trusted = file.path.suffix == ".py" or (file.foreign and file.path.suffix != ".json")
    entry = CatalogEntry(
        well_formed(file.name),
        file.shelf,
        "trusted-package" if file.packaged else "trusted-local" if trusted else "capability-generated",
        valid=False,
        path=well_formed(str(file.path)),
    )
    try:
        source = (await resolver.inspect(file, workspace)).runnable()
        if not file.packaged:
            refuse_above_ceilings(source, settings.max_agents, settings.capacity.slots)
    except CallboardError as error:
        return replace(entry, error=clip(error.message, 1000))
    schema = source.manifest.input_schema if source.manifest else UNSET
    return replace(
        entry,
        valid=True,
        description=source.description,
        manifest=source.manifest,
        args_schema=None if schema is UNSET else json_schema(schema),
    )
