"""Callboard: an embedded runtime for work done by many AI agents."""
