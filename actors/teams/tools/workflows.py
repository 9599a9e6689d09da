"""The tool that shows the catalog, and the checks of a deliverable that names a workflow."""

from ....protocol.base import Json
from ....protocol.catalog import CatalogEntry, Listing
from ....protocol.scripts import Source
from ....protocol.values import as_text, clip
from ..state.context import Caller, Result, TeamContext
from ..state.effects import ListWorkflows, PendingCall, ReadWorkflow
from . import arguments as a
from .schemas import unpacked, violation

_MOST_LISTED = 100
_MOST_ARGS_CHARS = 200_000
_SHOWN_SCRIPT_CHARS = 6000
_AFTER_THE_LIST = (
    "Call again with a name to see that workflow's args. One that is read_only changes no file."
    " If none fits, plan works for leaves."
)


def catalog(ctx: TeamContext, caller: Caller, args: a.WorkflowsArgs) -> PendingCall:
    listing: Listing = yield ListWorkflows()
    usable = [each for each in listing.entries if each.valid and not each.shadowed_by]
    if args.name is None:
        usable.sort(key=lambda each: each.execution == "trusted-package")
        shown = [
            {"name": each.name, "description": clip(each.description or "", 200), **_limits(each)}
            for each in usable[:_MOST_LISTED]
        ]
        more: Result = {"left_out": len(usable) - len(shown)} if len(usable) > len(shown) else {}
        return {"workflows": shown, **more, "next": _AFTER_THE_LIST}
    source: Source = yield ReadWorkflow(args.name)
    entry = next((each for each in usable if each.name == args.name), None)
    schema = entry and entry.args_schema
    # Only the script itself can show args that it does not declare, and file tools may not reach it.
    how: Result = (
        {"script": clip(source.text, _SHOWN_SCRIPT_CHARS)} if schema is None else {"args_schema": schema}
    )
    use = "Plan a deliverable with execution `workflow`, this name as `workflow`, and `args`."
    scopes = "Its tasks can change only the work's outputs and write_scopes."
    if entry and (limits := _limits(entry)):
        how |= limits
        scopes = "It makes no output: its result is only the text of the receipt."
    return {"name": args.name, "description": source.description, **how, "next": f"{use} {scopes}"}


def _limits(entry: CatalogEntry) -> Result:
    return {"read_only": True} if entry.manifest and entry.manifest.read_only else {}


def checked_args(given: a.DeliverableSpec, place: str) -> Json:
    """A deliverable's args for its workflow."""
    if given.execution != "workflow":
        if given.workflow or given.args not in (None, {}):
            raise violation(f"{place}.execution", "`workflow` and `args` need the execution `workflow`")
        return None
    if not given.workflow:
        raise violation(f"{place}.workflow", "Name one of those that team_workflows lists")
    if len(as_text(given.args)) > _MOST_ARGS_CHARS:
        raise violation(f"{place}.args", f"Expected at most {_MOST_ARGS_CHARS:,} characters")
    return unpacked(given.args) if isinstance(given.args, str) else given.args
