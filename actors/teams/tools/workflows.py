"""The tool that shows the catalog, and the checks of a deliverable that names a workflow."""

from ....protocol.base import Json
from ....protocol.catalog import Listing
from ....protocol.scripts import Source
from ....protocol.values import as_text, clip
from ..state.context import Caller, Result, TeamContext
from ..state.effects import ListWorkflows, PendingCall, ReadWorkflow
from . import arguments as a
from .schemas import unpacked, violation

_MOST_LISTED = 100
_MOST_ARGS_CHARS = 200_000
_SHOWN_SCRIPT_CHARS = 6000


def catalog(ctx: TeamContext, caller: Caller, args: a.WorkflowsArgs) -> PendingCall:
    listing: Listing = yield ListWorkflows()
    usable = [each for each in listing.entries if each.valid and not each.shadowed_by]
    if args.name is None:
        usable.sort(key=lambda each: each.execution == "trusted-package")
        shown = [
            {"name": e.name, "description": clip(e.description or "", 200)} for e in usable[:_MOST_LISTED]
        ]
        more: Result = {"left_out": len(usable) - len(shown)} if len(usable) > len(shown) else {}
        return {"workflows": shown, **more, "next": "Call again with a name to see that workflow's args."}
    source: Source = yield ReadWorkflow(args.name)
    schema = next((each.args_schema for each in usable if each.name == args.name), None)
    # Only the script itself can show args that it does not declare, and file tools may not reach it.
    how = {"script": clip(source.text, _SHOWN_SCRIPT_CHARS)} if schema is None else {"args_schema": schema}
    use = "Plan a deliverable with execution `workflow`, this name as `workflow`, and `args`."
    scopes = "Its tasks can change only the work's outputs and write_scopes."
    return {"name": args.name, "description": source.description, **how, "next": f"{use} {scopes}"}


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
