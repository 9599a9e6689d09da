"""The commands of the catalog. `rename` and `delete` also take runs."""

from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

import click

from ...protocol.catalog import CatalogEntry, Listing, Scope
from ...protocol.errors import BadInput
from ...protocol.limits import MAX_CATALOG_ENTRIES
from ...protocol.values import well_formed
from ..group import json_option
from ..render.text import command_for, count, one_line, pretty_json, say, say_json, short_id, table
from .retention import delete_run, rename_run

if TYPE_CHECKING:
    from ...host.operations.catalog import Library

_SCOPES = click.Choice(["project", "personal"])
_scope_option = click.option(
    "--scope", type=_SCOPES, help="Look only there. [default: project, then personal]"
)
_run_option = click.option("--run", is_flag=True, help="TARGET is a run.")
_saved_option = click.option("--saved", is_flag=True, help="TARGET is a saved workflow.")


def _library(root: Path) -> "Library":
    from ...host.operations.catalog import Library

    return Library(root, Path())


def _shown(path: Path | str) -> str:
    return str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path)


@click.command("list")
@click.argument("name", required=False)
@json_option
@click.pass_obj
def list_(root: Path, name: str | None, as_json: bool) -> None:
    """List the workflows that run by name, or show one with its args."""
    library = _library(root)
    listing = library.list() if name is None else Listing(library.entries(name), truncated=False)
    if as_json:
        say_json(listing)
    elif name is None:
        say(_listing_text(listing))
    else:
        say(_entry_text(*listing.entries))


def _listing_text(listing: Listing) -> str:
    usable = [entry for entry in listing.entries if entry.valid and not entry.shadowed_by]
    rows = [(e.name, e.source + _python(e), one_line(e.description or "", 80)) for e in usable]
    invalid = [f"{one_line(e.name)}: {_reason(e)}" for e in listing.entries if not e.valid]
    shadowed = [
        f"{one_line(_shown(e.path or e.name), 1000)}, by {one_line(e.shadowed_by, 1000)}"
        for e in listing.entries
        if e.shadowed_by
    ]
    parts = [table(("NAME", "FROM", "DESCRIPTION"), rows)]
    for title, lines in (("Invalid", invalid), ("Shadowed", shadowed)):
        if lines:
            parts.append(f"{title}:\n" + indent("\n".join(lines), "  "))
    if listing.truncated:
        parts.append(f"Only the first {MAX_CATALOG_ENTRIES:,} files are listed. The others run by name too.")
    return "\n\n".join(parts)


def _python(entry: CatalogEntry) -> str:
    return " (Python)" if entry.valid and entry.execution == "trusted-local" else ""


def _reason(entry: CatalogEntry) -> str:
    return (entry.error or "").replace("\n", "\n  ")


def _entry_text(entry: CatalogEntry, *shadowed: CatalogEntry) -> str:
    fields = [("From", entry.source + _python(entry)), ("File", _shown(entry.path or ""))]
    if not entry.valid:
        fields.append(("Invalid", _reason(entry)))
    if manifest := entry.manifest:
        agents = count(manifest.max_agents, "agent")
        budget = f", {manifest.token_budget:,} tokens" if manifest.token_budget else ""
        fields += [
            ("Phases", one_line(", ".join(manifest.phases), 1000)),
            ("Agents", "read-only" if manifest.read_only else "have the run's permissions"),
            ("Limits", f"{agents}, {manifest.max_concurrency:,} at once{budget}"),
        ]
    fields += [("Shadows", _shown(other.path or "")) for other in shadowed]
    if entry.args_schema is not None:
        fields.append(("Args", pretty_json(entry.args_schema).replace("\n", "\n" + " " * 9)))
    elif entry.valid:
        fields.append(("Args", "not declared"))
    title = ": ".join(one_line(text, 2000) for text in (entry.name, entry.description) if text)
    return "\n".join([title, *(f"{label:<9}{value}" for label, value in fields)])


@click.command()
@click.argument("target")
@click.argument("name", required=False)
@click.option("--scope", type=_SCOPES, default="project", show_default=True, help="Where to save it.")
@click.option("--replace", is_flag=True, help="Archive the entry that has this name.")
@json_option
@click.pass_obj
def save(root: Path, target: str, name: str | None, scope: Scope, replace: bool, as_json: bool) -> None:
    """Save a run's script, a file or another entry, to run it by NAME."""
    library = _library(root)
    path = library.save(target, name, scope=scope, replace=replace)
    saved = path.name.partition(".")[0]
    starts = library.starts(saved) == _shown(path)
    how = f" `{command_for(root)} run {saved}` starts it." if starts else ""
    _done(as_json, f"Saved {_shown(path)}.{how}", path=well_formed(str(path)))
    for remark in library.remarks(path):
        say(remark, err=True)


def _is_run(library: "Library", target: str, run: bool, saved: bool, scope: Scope | None) -> bool:
    if run and (saved or scope):
        raise BadInput("BAD_CALL", "--run goes with neither --saved nor --scope.")
    return run or (not (saved or scope) and library.kind_of(target) == "run")


@click.command()
@click.argument("target")
@click.argument("new")
@_run_option
@_saved_option
@_scope_option
@json_option
@click.pass_obj
def rename(
    root: Path, target: str, new: str, run: bool, saved: bool, scope: Scope | None, as_json: bool
) -> None:
    """Rename a saved workflow, or give a run a name."""
    library = _library(root)
    if _is_run(library, target, run, saved, scope):
        run_id = rename_run(root, target, new)
        _done(as_json, f"Named {short_id(run_id)} '{one_line(new)}'.", runId=run_id)
        return
    path = library.rename(target, new, scope=scope)
    _done(as_json, f"Renamed {target} to {_shown(path)}.", path=well_formed(str(path)))
    for remark in library.remarks(path):
        say(remark, err=True)
    _say_successor(library, target)


@click.command()
@click.argument("name")
@_scope_option
@json_option
@click.pass_obj
def archive(root: Path, name: str, scope: Scope | None, as_json: bool) -> None:
    """Take a saved workflow out of the catalog, and keep its file."""
    library = _library(root)
    path = library.archive(name, scope=scope)
    _done(as_json, f"Archived {name} as {_shown(path)}.", path=well_formed(str(path)))
    _say_successor(library, name)


@click.command()
@click.argument("target")
@_run_option
@_saved_option
@_scope_option
@click.option("--force", is_flag=True, help="Delete a run that has not ended.")
@json_option
@click.pass_obj
def delete(
    root: Path, target: str, run: bool, saved: bool, scope: Scope | None, force: bool, as_json: bool
) -> None:
    """Delete a saved workflow or a run. No copy is kept."""
    library = _library(root)
    if _is_run(library, target, run, saved, scope):
        gone = delete_run(root, target, force)
        first, *resumed = map(short_id, gone)
        also = f", and what it resumed: {', '.join(resumed)}" if resumed else ""
        _done(as_json, f"Deleted {first}{also}.", deleted=gone)
        return
    path = library.delete(target, scope=scope)
    _done(as_json, f"Deleted {_shown(path)}.", deleted=[well_formed(str(path))])
    _say_successor(library, target)


def _done(as_json: bool, message: str, **fields: object) -> None:
    if as_json:
        say_json(fields)
    else:
        say(message)


def _say_successor(library: "Library", name: str) -> None:
    if file := library.starts(name):
        say(f"'{name}' now starts {file}.", err=True)


COMMANDS = (list_, save, rename, archive, delete)
