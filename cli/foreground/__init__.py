"""Staying with a run in the terminal: following it, asking the user, and handling signals."""
