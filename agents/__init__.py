"""What a child runs: a model with tools, a Python function, an ACP program, or a rehearsal."""
