"""`Lack`: a missing ability, with its cause and what would allow it."""

from ..base import Data


class Lack(Data, frozen=True):
    """Its sentences must stay true in a later run that has the ability, and reuses the task's result."""

    ability: str
    """`web`, `network`, `credential`, or a tool's name."""
    cause: str
    remedy: str
    """For the user: the flag or setting that would allow it, or else what to do without it."""

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"

    @property
    def for_model(self) -> str:
        return f"{self} Only the user can change that. If your task needs it, say so in your answer."
