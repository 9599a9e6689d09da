"""The Child actor, which sees one task through with its agent."""
