"""The tools that `--web` offers. Importing them loads no HTTP or HTML library."""
