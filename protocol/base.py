"""The base classes of every struct that is stored or sent."""

from typing import Any, Literal, TypeAlias

import msgspec

Json: TypeAlias = Any
"""Plain JSON data: dicts, lists, strings, finite numbers, booleans and None."""

Permission: TypeAlias = Literal["read", "write", "shell"]
PERMISSIONS: tuple[Permission, ...] = ("read", "write", "shell")
"""In rising order: each level includes those before it."""


class Data(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Base of immutable structs. Their JSON has camelCase keys and omits defaults.

    Plain data forms no cycles, so the garbage collector skips them. A large run holds very many.
    """


class Message(Data, frozen=True, tag=True, gc=True):
    """A value that is sent to an actor or through a port, tagged with its class name."""
