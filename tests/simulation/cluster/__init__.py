"""Stories in which children run on workers, behind a network that cannot be trusted."""
