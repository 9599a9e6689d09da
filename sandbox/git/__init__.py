"""Git's plumbing, and the worktrees of isolated tasks."""
