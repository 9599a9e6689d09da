"""What a child runs: a model with tools, a Python function, or a rehearsal."""
