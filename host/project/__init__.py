"""Reads a project's settings and rules, and says what they grant."""
