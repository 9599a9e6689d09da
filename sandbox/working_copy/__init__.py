"""Sets a new worktree up, so that the project's tools work in it."""
