"""Brings a task's files to a worker that lacks the host's disk, and its changes back, by git.

`service` is the host's side, and `workspaces` the worker's.
"""
