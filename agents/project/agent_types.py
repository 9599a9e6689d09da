"""Looking up an agent type among those that `definitions.py` has loaded. Nothing here does I/O."""

from collections.abc import Mapping

from ...protocol.tasks import AgentType


class PartlySupportedType(AgentType, frozen=True):
    """A definition with front matter that would change its behaviour, but has no effect here."""

    ignored: tuple[str, ...] = ()


def find_agent_type(types: Mapping[str, AgentType], name: str) -> AgentType | None:
    plugin, bare = name.partition(":")[0], name.rpartition(":")[2]
    if found := types.get(name) or types.get(f"{plugin}:{bare}"):
        return found
    # A project may have copied a plugin's agent, but another plugin's is a different one.
    return found if (found := types.get(bare)) and not found.plugin else None
