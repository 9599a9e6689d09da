"""A running host's actors and runs, as its other threads see them."""
