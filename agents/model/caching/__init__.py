"""Providers' prompt caches: their rules, where a request's breakpoints go, and who warms a prefix."""
