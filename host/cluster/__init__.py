"""Children on other cores and machines: the host's side, the worker's side, and what joins them."""
