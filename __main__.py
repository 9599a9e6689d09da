"""`python -m callboard`."""

from .cli import main

main()
