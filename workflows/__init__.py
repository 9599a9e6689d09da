"""The catalog, authoring, and the built-in and Python workflows."""
