"""Prepares a git diff for review."""
