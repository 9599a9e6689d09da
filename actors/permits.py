"""Whether the host may run a command on a run's behalf without asking anybody."""

import shlex
from collections.abc import Sequence

from ..agents.tools.grants import granted_argv
from ..protocol.turns import Access


def may_run(argv: Sequence[str], access: Access) -> bool:
    return access.permissions == "shell" or granted_argv(shlex.join(argv), access.allow) is not None
