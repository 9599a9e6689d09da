"""The `team_*` tools that leads, members and leaves call."""
