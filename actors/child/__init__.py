"""The Child actor, which runs one task with its agent."""
