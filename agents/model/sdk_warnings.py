"""Keep the model libraries' warnings off the terminal, but only those that our own calls cause.

`warnings.catch_warnings` would act on every thread, and a filter by module would also silence a host
that uses these libraries itself.
"""

import contextlib
import warnings
from collections.abc import Generator
from contextvars import ContextVar

_inside = ContextVar("callboard_quiet", default=False)


class _MatchesInside(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _inside.get()


class _AnyWarningInside(Warning, metaclass=_MatchesInside):
    """As a filter's category, this matches every warning inside `quietly` and none outside."""


_FILTER = ("ignore", None, _AnyWarningInside, None, 0)


@contextlib.contextmanager
def quietly() -> Generator[None]:
    if not warnings.filters or warnings.filters[0] != _FILTER:
        warnings.simplefilter("ignore", _AnyWarningInside)
    token = _inside.set(True)
    try:
        yield
    finally:
        _inside.reset(token)
