"""The simulation of runs whose model requests go in batches."""
