"""The workbench: a page and an HTTP API over one host."""
