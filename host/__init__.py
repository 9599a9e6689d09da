"""`Runtime`, which wires everything together, and the handles that it gives out."""
