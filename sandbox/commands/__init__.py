"""Confines the commands of agents and checks."""
