"""What a host and its workers say to each other, and the port that carries it."""
