"""Reads, writes and searches a workspace's files, within what an agent may touch."""
