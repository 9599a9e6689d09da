"""What a project brings for its agents: their definitions, instructions, skills and plugins."""
