"""Has a model write a workflow in the background. Approving the scout's run also approves the author's."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeAlias

import msgspec

from ...protocol import control as c
from ...protocol.base import Json
from ...protocol.capsule import Capsule
from ..api.client import Client
from ..drafting.author import author
from ..drafting.drafts import Draft
from .policy import McpPolicy

Sequel: TypeAlias = str | dict[str, Json]
"""What follows authoring: the id of the new workflow's run, or a report for the client."""


class Drafting(Client):
    """One authoring job. `author` uses it as its host, so its runs go through the MCP policy."""

    def __init__(self, policy: McpPolicy) -> None:
        super().__init__(policy.root)
        self._policy = policy
        self.run_ids: list[str] = []
        self.begun: Future[None] = Future()
        self.sequel: Future[Sequel] = Future()

    def request(self, request: c.Request) -> Any:
        if not isinstance(request, c.Start):
            return self._policy.request(request)
        # An author starts only after the scout has completed, and so after its approval.
        self.run_ids.append(run_id := self._policy.start_authoring(request, approved=bool(self.run_ids)))
        if not self.begun.done():
            self.begun.set_result(None)
        return run_id


class Drafter:
    """Starts authoring jobs. `write_and_run` and `revise` return the scout's run id once it is recorded."""

    def __init__(self, policy: McpPolicy) -> None:
        self._policy = policy
        self._draftings: list[Drafting] = []
        self._revisions: list[Capsule] = []

    def drafting_of(self, run_id: str) -> Drafting | None:
        return next((each for each in self._draftings if run_id in each.run_ids), None)

    def run_source(self, source: str, manifest: dict[str, Json] | None, args: object) -> str:
        """Run a script. A revision drafted here keeps its other capsule sections, for a later `save`."""
        name = manifest and manifest.get("name")
        for revision in reversed(self._revisions):
            if revision.source.strip() == source.strip() or revision.manifest.name == name:
                manifest = msgspec.to_builtins(revision.wrapper) | ({"manifest": manifest} if name else {})
                break
        return self._policy.start(source=source, manifest=manifest, args=args).id

    def write_and_run(self, request: str, args: object) -> str:
        def run(draft: Draft) -> Sequel:
            sections = msgspec.to_builtins(draft.capsule.wrapper)
            return self._policy.start(source=draft.capsule.source, manifest=sections, args=args).id

        return self._write(request, None, args, run)

    def revise(self, name: str, change: str, args: object) -> str:
        def show(draft: Draft) -> Sequel:
            self._revisions.append(draft.capsule)
            return {
                "next": "Nothing is saved. Pass source and manifest to run_workflow, then 'save' that run."
                " The other sections go with them.",
                **msgspec.to_builtins(draft.capsule.wrapper),
                "source": draft.capsule.source,
            }

        return self._write(change, name, args, show)

    def _write(self, request: str, revise: str | None, args: object, then: Callable[[Draft], Sequel]) -> str:
        policy, drafting = self._policy, Drafting(self._policy)

        def work() -> None:
            try:
                terms: dict[str, Any] = {"revise": revise, "args": args, **policy.options}
                drafting.sequel.set_result(
                    then(author(drafting, request, workspace=policy.workspace, **terms))
                )
            except Exception as error:
                drafting.sequel.set_exception(error)

        threading.Thread(target=work, name="callboard-mcp-author", daemon=True).start()
        either: list[Future[Any]] = [drafting.begun, drafting.sequel]
        wait(either, return_when=FIRST_COMPLETED)
        if not drafting.run_ids:
            drafting.sequel.result()
        self._draftings.append(drafting)
        return drafting.run_ids[0]
