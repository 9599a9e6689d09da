"""The click commands and their terminal rendering.

A command imports `host` only when it runs, so that one which just reads the store starts quickly.
"""

from .commands import (
    authoring,
    catalog,
    compare,
    doctor,
    inspect,
    mcp,
    results,
    retention,
    review,
    run,
    serve,
    show,
    steer,
    team,
    team_steer,
    usage,
    worktrees,
)
from .group import main

for _module in (
    *(run, steer, show, results, compare, worktrees, usage, inspect, doctor, team),
    *(catalog, retention, authoring, review, mcp, serve),
):
    for _command in _module.COMMANDS:
        main.add_command(_command)
for _command in team_steer.COMMANDS:
    team.team.add_command(_command)

__all__ = ["main"]
