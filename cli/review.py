"""The command that reviews a git diff."""

COMMANDS = ()
