"""The launch of a run that belongs to a team. Its options are the team's, as they are at each start."""

from msgspec import UNSET
from msgspec.structs import astuple, replace

from ...protocol.launch import Launch, Origin
from ...protocol.messages import OpenWorkflow
from ...protocol.scripts import Source
from ...protocol.tasks import Amount


def launch_for(
    team: Launch, order: OpenWorkflow, source: Source, origin: Origin, before: Launch | None
) -> Launch:
    """`before` is the work's last run. If that ran the same workflow, the new run is linked to it."""
    before = before if before and before.catalog_name == order.workflow else None
    launch = Launch(
        run_id=order.run_id,
        source=source,
        origin=origin,
        workspace=team.workspace,
        options=team.options,
        args=UNSET if order.args is None else order.args,
        catalog_name=order.workflow,
        generated=True,
        ancestors=(*before.ancestors, before.run_id) if before else (),
        # So that the script's `budget` shows what the team has left.
        carried=Amount() if _token_budget(source) else order.used,
        moves=before.moves if before else (),
        task_controls=True,
        later_tools=True,
        owner=replace(order.owner, first_team_id=team.first_run_id),
    )
    return resumed(team, launch)


def resumed(team: Launch, launch: Launch) -> Launch:
    options = team.options
    if not (options.model or options.default_agent) and team.cast:
        # A team may name its models only by role. The leaf's comes first.
        models = (name for name in reversed(astuple(team.cast)) if name and ":" in name)
        options = replace(options, model=next(models, None))
    options = replace(options, max_tokens=_token_budget(launch.source) or options.max_tokens)
    return replace(launch, options=options, approvals_by=team.approvals_by)


def _token_budget(source: Source) -> int | None:
    return source.manifest.token_budget or None if source.manifest else None
