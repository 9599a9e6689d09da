"""The calls that a program makes on a host, in its own process or over the control socket."""
