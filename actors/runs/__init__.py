"""A workflow run: its pure decisions, and the actor that drives them."""
