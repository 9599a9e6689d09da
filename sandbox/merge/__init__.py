"""Brings worktrees' changes into the user's checkout: `combine` merges, and `write` writes."""
