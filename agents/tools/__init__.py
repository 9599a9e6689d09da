"""The tools that an agent may call, and the permission gate before them."""
