"""The arguments that several tools share."""

from typing import Annotated, Any, TypeAlias

from pydantic import Field

from ...protocol.errors import BadInput
from ...protocol.values import clip, well_formed
from ...workflows.catalog import name_of

WAIT_SECONDS = 50
"""Many clients give up on a call after a minute."""

Args: TypeAlias = Annotated[
    dict[str, Any] | list[Any] | str | None, Field(description="What the script gets as `args`.")
]
Wait: TypeAlias = Annotated[bool, Field(description="Wait for the end, for at most timeout_seconds.")]
Timeout: TypeAlias = Annotated[
    float, Field(ge=0, le=3600, description="When it is over the call returns, and the run goes on.")
]
Offset: TypeAlias = Annotated[int, Field(ge=0, description="Where to go on in a reply that was cut.")]
TaskPatterns: TypeAlias = Annotated[list[str] | None, Field(description="Tasks' names, ids or globs.")]


def catalog_name(name: str) -> str:
    """Accept only a catalog name: a path would let the model name any file."""
    if not name.strip() or "/" in name or name_of(name):
        raise BadInput(
            "NOT_A_NAME",
            f"'{clip(well_formed(name), 100)}' is not a workflow's name. Give one that workflow_list shows,"
            " with no folder or suffix, or pass a script's text to run_workflow as source.",
        )
    return well_formed(name)
