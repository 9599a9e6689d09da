"""Has a model write or revise a workflow, and rehearses the draft."""
