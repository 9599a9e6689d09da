"""Starts and ends processes, with an environment that holds no keys."""
