"""The tools that list workflows, teach how to write one, and run one."""

import asyncio
from importlib.resources import files
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from pydantic import Field

from ...protocol.control import Start
from ...protocol.errors import BadInput
from ..api.host_api import terms_of
from ..operations.catalog import Library
from . import results
from .arguments import WAIT_SECONDS, Args, Offset, Timeout, Wait, catalog_name
from .author_tool import Drafter
from .elicitation import Person
from .policy import McpPolicy
from .progress import ProgressReporter


class WorkflowTools:
    def __init__(
        self, policy: McpPolicy, library: Library, progress: ProgressReporter, drafter: Drafter
    ) -> None:
        self._policy = policy
        self._library = library
        self._progress = progress
        self._drafter = drafter

    async def workflow_list(self, offset: Offset = 0) -> str:
        """List the built-in and saved workflows that run_workflow can start by name, with their args."""
        return results.page(results.catalog(await asyncio.to_thread(self._library.list)), offset)

    def workflow_guide(self, offset: Offset = 0) -> str:
        """The full guide to writing a workflow script. Read it before you write your first."""
        guide = files("callboard.workflows") / "authoring" / "guide.md"
        return results.page(guide.read_text("utf-8"), offset)

    async def run_workflow(
        self,
        context: Context,
        name: Annotated[str | None, Field(description="A name from workflow_list.")] = None,
        source: Annotated[
            str | None, Field(description="A script that you wrote: see workflow_guide.")
        ] = None,
        manifest: Annotated[dict[str, Any] | None, Field(description="A capsule's, for source.")] = None,
        request: Annotated[
            str | None, Field(description="A task in words, for which Callboard writes and runs a script.")
        ] = None,
        args: Args = None,
        wait: Wait = False,
        timeout_seconds: Timeout = WAIT_SECONDS,
    ) -> str:
        """Run a workflow: a script that hands work to many agents. Give exactly one of name, source and
        request. The person is asked to approve it. It runs in the background unless you set wait;
        workflow_manage waits for it, shows it and stops it.
        """
        if [name, source, request].count(None) != 2:
            raise BadInput("BAD_CALL", "Give exactly one of name, source and request.")
        if manifest is not None and source is None:
            raise BadInput("BAD_CALL", "Give manifest only with source.")

        def begin() -> str:
            if name is not None:
                return self._policy.request(Start(terms_of(args), catalog_name(name)))
            if request is not None:
                return self._drafter.write_and_run(request, args)
            return self._drafter.run_source(source or "", manifest, args)

        return await self._progress.follow(Person(context, timeout_seconds), begin, wait)
