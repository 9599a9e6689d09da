"""Finding workflows by path or name."""
