"""A run's use of providers' batches: gathering requests into them, and collecting their results."""
