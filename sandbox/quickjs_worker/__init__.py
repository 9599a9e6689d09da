"""Runs a JavaScript workflow in a QuickJS process of its own."""
