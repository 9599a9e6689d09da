"""Read-only views of runs and hosts, as the API and the commands show them."""
