"""Programs that tests run in a process of their own, to be killed or to run out of disk."""
