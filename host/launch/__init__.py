"""Turns a request to start, rerun or resume into a live run."""
