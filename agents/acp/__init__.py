"""The agent that is another program, spoken to over the Agent Client Protocol."""
