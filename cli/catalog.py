"""The commands of the catalog."""

COMMANDS = ()
