"""Whether a run gets OpenTelemetry spans: only if its host program has set that up."""

import sys

from ...actors.core.actor import Observer
from ...protocol.launch import Launch


def traced(observer: Observer, launch: Launch) -> Observer:
    """Add tracing to `observer`, if set up. The calling thread's current span becomes the run's parent."""
    # A host that uses OpenTelemetry has imported it, so no other host pays for the import.
    if sys.modules.get("opentelemetry.trace") is None:
        return observer
    from .spans import Spans, is_set_up

    return Spans(observer, launch) if is_set_up() else observer
