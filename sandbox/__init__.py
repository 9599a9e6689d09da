"""Confinement: the QuickJS worker, source lint, schema checks, commands and worktrees."""
