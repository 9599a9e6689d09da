"""Speculation for a linked run's long chain: guesses the next reused replies, to save a round trip each.

A sandboxed script can do nothing but report steps, and the step for a guess is held back until the run gives
that very reply. So a wrong guess costs only a restart of the script's process.
"""

from collections import deque
from collections.abc import Mapping, Sequence

from ...protocol.scripts import Delivery, Step
from ...protocol.tasks import TaskResult

_STREAK = 64
"""Guesses are sent only once this many in a row would have been right."""
_WINDOW = 256


class RunAhead:
    def __init__(self, successors: Mapping[str, TaskResult]) -> None:
        """`successors` is as in `Boot`."""
        self._successors: Mapping[str, TaskResult] = successors
        self._expected: Delivery | None = None
        """The guess that follows the last reply which the script was sent."""
        self._streak = 0
        self.unconfirmed: deque[Delivery] = deque()
        self.held: deque[Step] = deque()
        """The steps that the script took on the unconfirmed guesses."""

    def confirms(self, batch: Sequence[Delivery]) -> bool:
        """Whether the script already has these replies, as the oldest guess."""
        if confirmed := len(batch) == 1 and batch[0] == self.unconfirmed[0]:
            self.unconfirmed.popleft()
        return confirmed

    def sent(self, batch: Sequence[Delivery]) -> None:
        """The script was sent these replies, with no guess unconfirmed."""
        self._streak = self._streak + 1 if len(batch) == 1 and batch[0] == self._expected else 0
        self._expected = self._after(batch[-1])

    def guesses(self) -> list[Delivery]:
        """The guesses to send now, each as a batch of its own."""
        more: list[Delivery] = []
        if self._streak >= _STREAK and len(self.unconfirmed) <= _WINDOW // 2:
            while self._expected and len(more) < _WINDOW // 2:
                more.append(self._expected)
                self._expected = self._after(self._expected)
            self.unconfirmed += more
        return more

    def give_up(self) -> None:
        """Drop the guesses, and make no more: each restart replays all that the script has had."""
        self._successors, self._expected = {}, None
        self.unconfirmed.clear()
        self.held.clear()

    def _after(self, reply: Delivery) -> Delivery | None:
        result = self._successors.get(reply.value.task_id) if isinstance(reply.value, TaskResult) else None
        return result and Delivery(reply.call + 1, reply.budget, result)
