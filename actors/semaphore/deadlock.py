"""Finding teams that wait for each other's write scopes, which their waiting attempts keep."""

from collections.abc import Collection, Mapping

from .write_scopes import Scopes, Ticket

EVERY_TICKET = "*"
"""Ask why this one waits to learn whether its owner is deadlocked."""


def deadlock(
    owner: str, asks: Mapping[str, Collection[str]], at_work: Collection[str], scopes: Scopes
) -> tuple[Ticket, Ticket] | None:
    """Give a request of `owner` and the ticket that it waits for, if none of its requests can be granted.

    An owner that holds no slot and waits only for scopes will not free those that it keeps. One that asks
    for nothing waits for a person, or will notice its own stall, so it is no part of a deadlock.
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
