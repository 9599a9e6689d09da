"""What readers are shown of runs and hosts."""
