"""Decides which members and leaves work now, and starts their children."""
