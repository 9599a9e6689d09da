"""`python -m callboard`."""

import os
import sys

# Python has put the current directory first, where a project's file could pose as a library.
withheld = [sys.path.pop(0)] if sys.path[:1] == [os.getcwd()] else []

from .cli import main  # noqa: E402

main(obj=withheld)
