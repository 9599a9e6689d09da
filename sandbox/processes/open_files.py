"""Raises and diagnoses the process's limit on open files. Every request in flight takes one."""

import contextlib
import errno
import resource
from typing import cast

_SPARE = 64
"""Open files to allow for the store, the scripts' processes and the tools."""


def raise_limit() -> None:
    """Raise the soft limit. Only the CLI does this: an embedding program sets its own limits."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Try two values, since macOS may refuse more than the first, whatever its hard limit says.
    for wanted in (10_240, 65_536):
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def remedy() -> str:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return f"Raise the limit of {soft} open files (`ulimit -n`, RLIMIT_NOFILE), or use fewer slots"


def shortage(slots: int) -> str | None:
    """A warning, if the limit is too low for so many slots."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < slots + _SPARE:
        return f"{slots} slots need at least {slots + _SPARE} open files. {remedy()}."
    return None


def ran_out(error: BaseException | None) -> bool:
    """Whether an error comes of having too many open files, however libraries have wrapped it."""
    causes, seen = [error], set[int]()
    while causes:
        if (cause := causes.pop()) is None or id(cause) in seen:
            continue
        seen.add(id(cause))
        if isinstance(cause, OSError) and cause.errno in (errno.EMFILE, errno.ENFILE):
            return True
        causes += [cause.__cause__, cause.__context__]
        if isinstance(cause, BaseExceptionGroup):
            causes += cast("BaseExceptionGroup[BaseException]", cause).exceptions
    return False
