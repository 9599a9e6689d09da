"""`Runtime`, which wires everything together, and its front ends: API, control socket, MCP and workbench."""
