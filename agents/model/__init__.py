"""The agent that is a model in a tool loop. Its modules import model SDKs, so load them late."""
