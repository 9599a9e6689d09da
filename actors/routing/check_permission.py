"""Whether the host may run a check on a run's behalf without asking anybody."""

import re
import shlex

from ...agents.tools.allow_patterns import granted_argv
from ...protocol.evidence import Check
from ...protocol.turns import Access

# With one of these, a command that `--allow` grants could run any other program.
_PICKS_A_PROGRAM = re.compile(
    r"PATH|ENV|BASH_.*|LD_(PRELOAD|AUDIT)|DYLD_INSERT_LIBRARIES"
    r"|GIT_(CONFIG.*|EXEC_PATH|EXTERNAL_DIFF|SSH.*|PAGER|EDITOR)"
)


def may_run(check: Check, access: Access) -> bool:
    if access.permissions == "shell" or (check.argv in access.checks and not check.env):
        return True
    return not program_variable(check) and granted_argv(shlex.join(check.argv), access.allow) is not None


def program_variable(check: Check) -> str | None:
    return next(filter(_PICKS_A_PROGRAM.fullmatch, check.env or ()), None)
