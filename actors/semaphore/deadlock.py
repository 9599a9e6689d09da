"""Deadlock detection between teams, whose waiting attempts keep their write scopes."""

from collections.abc import Collection, Mapping

from .write_scopes import Scopes, Ticket

EVERY_TICKET = "*"
"""A wildcard ticket: asking why it waits asks whether its owner is deadlocked."""


def deadlock(
    owner: str, asks: Mapping[str, Collection[str]], at_work: Collection[str], scopes: Scopes
) -> tuple[Ticket, Ticket] | None:
    """If `owner` is deadlocked, return one of its requests and the ticket that blocks it.

    An owner that holds no slot and waits only for scopes will never release those that it holds. One with no
    requests is waiting for a person, or will notice its own stall, so it is not part of a deadlock.
    """
    idle = {each for each, tickets in asks.items() if tickets and each not in at_work}

    def stays(ticket: Ticket) -> bool:
        return ticket[0] in idle and ticket[1] not in asks[ticket[0]]

    while owner in idle:
        stuck = scopes.stuck_behind(stays)
        moving = {each for each in idle if any((each, name) not in stuck for name in asks[each])}
        if not moving:
            ticket = owner, next(iter(asks[owner]))
            return ticket, stuck[ticket]
        idle -= moving
    return None
