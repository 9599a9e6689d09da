"""Finding, checking and running workflow scripts."""
