"""Killable processes for work on untrusted input, such as a schema or a regular expression."""
