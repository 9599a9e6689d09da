"""The catalog, the built-in and Python workflows, and the scripts that `host/drafting/` runs."""
