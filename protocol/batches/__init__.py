"""Providers' batches: the port through which a run uses them, and what the fold keeps of them."""
