"""What `Wire` and the HTTP client tell each other about a request, past the libraries between them."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2


@dataclass
class Exchange:
    """What was observed of one request at the HTTP level, which the libraries do not expose."""

    accepted: bool = False
    """The server began a response that was not an HTTP error."""
    content: bool = False
    """Some of the reply arrived: text, reasoning or a tool call."""
    whole: httpx2.Response | None = None
    """The response, if it was one body instead of a stream."""
    done: bool = False
    """The stream had OpenAI's `[DONE]` marker."""
    unsent: tuple[str, ...] = ()
    """The sampling options that were asked for, but that the library left out for this model."""
    on_begin: Callable[[], None] | None = None
    """Called when the first event of the response arrives. Some servers send their headers long before."""
    withhold: bool = False
    """Keep the request in `withheld` and fail, instead of sending it."""
    withheld: httpx2.Request | None = None
    end_of_thinking: str = "</think>"
    """The tag that ends reasoning in this model's text."""
    edit: Callable[[bytes], bytes] | None = None
    """Changes the request's body before it is sent."""


current_exchange = ContextVar[Exchange | None]("callboard_exchange", default=None)
