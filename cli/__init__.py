"""The click commands and their terminal rendering.

A command imports `host` only when it runs, so that one which just reads the store starts quickly.
"""

from . import doctor, isolated, reading, running, spending, steering, watching
from .group import main

for _module in (running, steering, reading, isolated, spending, watching, doctor):
    for _command in _module.COMMANDS:
        main.add_command(_command)

__all__ = ["main"]
