"""Starting a child, in a run or a team: the event that records it, and the `Turn` that it is given."""

from msgspec.structs import replace

from ...agents.project.plugin_root import with_plugin_root
from ...protocol.events import AgentContinued, AgentStarted, CallMark
from ...protocol.messages import SlotGranted
from ...protocol.run_state import RunState
from ...protocol.tasks import Setup, TaskImage, WorktreePath
from ...protocol.turns import Access, Turn
from ..routing.route import provider_of
from .ledger import Ledger
from .outbox import Outbox


def child_id(state: RunState, number: int) -> str:
    return f"child-{state.run_id[-12:]}-{number}"


class ChildStarter:
    def __init__(self, out: Outbox, access: Access, ledger: Ledger) -> None:
        self._out = out
        self._access = access
        self._ledger = ledger

    def begin(
        self,
        task_id: str,
        name: str,
        prompt: str,
        setup: Setup,
        *,
        new_child_id: str,
        phase: str | None,
        write_scopes: tuple[str, ...] | None,
        cache_key: str = "",
        call: CallMark | None = None,
        worktree: WorktreePath | None = None,
        began_in: str | None = None,
        site: SlotGranted | None = None,
        images: tuple[TaskImage, ...] = (),
    ) -> Turn:
        """Record that the task's child starts, or goes on if it has one. Return the turn for `StartChild`.

        `began_in` is an earlier run that began the conversation, and so has its long tool outputs.
        """
        state = self._out.state
        worker, stays = (site.worker, site.stays) if site else (None, None)
        node, worker_id, address = (
            (worker.node, worker.id, worker.address or None) if worker else (None, None, None)
        )
        if (known := state.tasks.get(task_id)) and known.child_id:
            self._out.record(AgentContinued(task_id, known.child_id, node, worker_id, stays, address))
        else:
            self._out.record(
                AgentStarted(
                    task_id=task_id,
                    name=name,
                    child_id=new_child_id,
                    provider=provider_of(setup),
                    cache_key=cache_key,
                    call=call,
                    prompt=prompt,
                    phase=phase,
                    model=setup.model,
                    worktree=worktree,
                    node=node,
                    worker=worker_id,
                    stays=stays,
                    node_address=address,
                    images=images,
                )
            )
        outputs = f"{self._access.data_root}/outputs/{began_in or state.run_id}/{task_id}"
        write_scopes = self._access.write_scopes if write_scopes is None else write_scopes
        access = replace(self._access, write_scopes=write_scopes, outputs=outputs)
        if root := setup.plugin_root:
            patterns = tuple(
                tuple(with_plugin_root(each, root) for each in some) for some in setup.shell_patterns
            )
            setup = replace(
                setup, instructions=with_plugin_root(setup.instructions, root), shell_patterns=patterns
            )
        return Turn(
            state.run_id, task_id, name, prompt, setup, access, limited=self._ledger.limited, images=images
        )
