"""The command that serves MCP."""

COMMANDS = ()
