"""Routing: turns a task's options into its child's `Setup`."""
