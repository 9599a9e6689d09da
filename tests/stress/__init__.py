"""Limits and growth, each case in a process of its own. `make stress` runs them."""
