"""Callboard as an MCP server."""
