"""How the soak fails, and how long it waits before it does."""

import time

PATIENCE = 180


class Breach(Exception):
    pass


def wait_until_no(complaint, seconds=PATIENCE):
    """`complaint()` says what is still wrong, or gives something false."""
    deadline = time.monotonic() + seconds
    while wrong := complaint():
        if time.monotonic() > deadline:
            raise Breach(f"After {seconds} s: {wrong}")
        time.sleep(0.1)
