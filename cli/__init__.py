"""The click commands and their terminal rendering.

A command imports `host` only when it runs, so that one which just reads the store starts quickly.
"""

from . import (
    authoring,
    catalog,
    doctor,
    isolated,
    mcp,
    reading,
    retention,
    review,
    running,
    serving,
    spending,
    steering,
    team_orders,
    teams,
    watching,
)
from .group import main

for _module in (
    *(running, steering, reading, isolated, spending, watching, doctor, teams),
    *(catalog, retention, authoring, review, mcp, serving),
):
    for _command in _module.COMMANDS:
        main.add_command(_command)
for _command in team_orders.COMMANDS:
    teams.team.add_command(_command)

__all__ = ["main"]
