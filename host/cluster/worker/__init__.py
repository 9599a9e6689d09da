"""The worker process, which runs the children that a host sends it."""
