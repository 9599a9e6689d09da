"""A team: its actors, and their decisions by subject."""
