"""The click commands and their terminal rendering.

A command imports `host` only when it runs, so that one which just reads the store starts quickly.
"""

from . import reading, running
from .group import main

for _command in (*running.COMMANDS, *reading.COMMANDS):
    main.add_command(_command)

__all__ = ["main"]
