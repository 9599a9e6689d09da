"""A `Tool` whose arguments are a msgspec struct."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Generic, TypeVar

import msgspec

from ...protocol.base import Json, Permission
from ...protocol.errors import Refusal, plain_problem, suggest
from ...protocol.turns import Access

PAGE_CHARS = 50_000
"""The most characters of a file, listing or search that one call returns."""

A = TypeVar("A", bound=msgspec.Struct)


class TypedTool(Generic[A]):
    """The struct gives the schema, and its docstring is what a model reads about the tool."""

    def __init__(
        self,
        name: str,
        needs: Permission,
        arguments: type[A],
        run: Callable[[A, Access], Awaitable[dict[str, Json]]],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """`aliases` maps other names of arguments, which the schema does not show, to ours."""
        self._aliases = aliases or {}
        self.name = name
        self.needs: Permission = needs
        self.description = " ".join((arguments.__doc__ or "").split())
        self._arguments = arguments
        self._run = run

    @cached_property
    def parameters(self) -> Json:
        _, schemas = msgspec.json.schema_components([self._arguments])
        schema = schemas[self._arguments.__name__]
        return {key: schema[key] for key in ("type", "properties", "required")} | {
            "additionalProperties": False
        }

    async def call(self, arguments: dict[str, Json], access: Access) -> dict[str, Json]:
        return await self._run(self.parse(arguments), access)

    def parse(self, arguments: dict[str, Json]) -> A:
        known = self._arguments.__struct_fields__
        # Models send null for what they mean to leave out, and numbers as text.
        given = {self._aliases.get(key, key): value for key, value in arguments.items() if value is not None}
        for key in given:
            if key not in known:
                raise Refusal(
                    "BAD_ARGUMENTS",
                    f"{self.name} has no argument '{key}'.{suggest(key, known)} It takes {', '.join(known)}.",
                )
        try:
            return msgspec.convert(given, self._arguments, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Refusal(
                "BAD_ARGUMENTS", f"Bad arguments for {self.name}: {plain_problem(error)}."
            ) from None
