"""The commands that have a model write a workflow."""

COMMANDS = ()
