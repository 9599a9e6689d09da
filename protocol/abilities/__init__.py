"""What agents may need and not have: a tool, the network or a credential."""
