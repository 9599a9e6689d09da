"""Workflows and teams under random disturbances, for many minutes. `make soak` runs it."""
