"""Checks a workflow's source without running it."""
