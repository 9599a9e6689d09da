"""Estimates a request's tokens from its bytes, calibrated on the usage that the model has reported."""

import math

from ...protocol.tasks import Usage

_FIRST_TOKENS_PER_BYTE = 1 / 6
"""Low, since too high a guess would hold back requests that fit a budget."""
_USUAL_TOKENS_PER_BYTE = 1 / 4


class Gauge:
    def __init__(self) -> None:
        self._requests = self._bytes = self._input = self._output = 0
        self._densest = 0.0

    def learn(self, size: int, usage: Usage) -> None:
        input = usage.total_tokens - usage.output_tokens
        self._requests += 1
        self._bytes += size
        self._input += input
        self._output += usage.output_tokens
        self._densest = max(self._densest, input / size)

    def likely_input(self, size: int) -> int:
        return round(size * (self._input / self._bytes if self._input else _FIRST_TOKENS_PER_BYTE))

    def likely_output(self) -> int:
        return round(self._output / self._requests) if self._requests else 0

    def densest_input(self, size: int) -> int:
        """Input tokens at the highest rate seen. Servers add to the prompt, so this can exceed `size`."""
        return math.ceil(size * self._densest)

    @property
    def tokens_per_byte(self) -> float:
        """The rate for fitting the context window. It errs high, since too low a guess wastes a request."""
        return min(max(self._input / self._bytes if self._bytes else 0, _USUAL_TOKENS_PER_BYTE), 1)
