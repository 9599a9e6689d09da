"""The click commands, a module for each group."""
