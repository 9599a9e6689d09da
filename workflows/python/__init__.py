"""Workflows that are written in Python, and trusted."""
