"""The click commands and their terminal rendering."""
