"""A seeded simulation of the real decision code, on one thread. `make simulate` runs 10,000 seeds."""
