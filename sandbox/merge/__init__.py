"""Brings worktrees' changes into the user's checkout."""
