"""Serves requests to a host, from its own process and from the control socket."""
