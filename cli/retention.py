"""The commands that name and remove runs."""

COMMANDS = ()
