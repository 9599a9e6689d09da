"""Runs checks and verifies tasks, recording what the host saw."""
