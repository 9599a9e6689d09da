"""The command that serves MCP."""

from pathlib import Path
from typing import Any

import click

from ...protocol.base import PERMISSIONS
from ...protocol.errors import BadInput
from ...storage.reader import Reader
from ..group import ray_asked, ray_options, slots_asked, slots_option, untrusted_option, web_option
from ..render.batches import left_at_providers
from ..render.text import say


@click.command()
@click.option("--model", metavar="NAME", help="Such as anthropic:claude-sonnet-5-5, or rehearsal.")
@click.option("--permissions", type=click.Choice(PERMISSIONS), help="What tools may do.  [default: read]")
@click.option("--allow", metavar="PATTERN", multiple=True, help="Let matching commands run: 'pytest *'.")
@web_option
@click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="Pause a run before using more.")
@click.option(
    "--max-cost",
    type=click.FloatRange(min=0, min_open=True),
    metavar="X",
    help="Pause a run before its estimated cost passes this.",
)
@click.option("--batch/--no-batch", default=None, help="Send workflows' requests in batches, at half price.")
@slots_option
@ray_options
@untrusted_option
@click.pass_obj
def mcp(root: Path, allow: tuple[str, ...], **flags: Any) -> None:
    """Serve workflows and teams to a coding agent, over MCP on stdio.

    The options and callboard.toml set the terms of each run, and no tool call can raise them. You approve
    each run in the client, or with `callboard questions` and `callboard answer`.
    """
    try:
        from ...host.mcp.server import serve
    except ImportError as error:
        message = f"The MCP SDK is missing or too old ({error}). Run pip install 'callboard[mcp]'"
        raise BadInput("MCP_UNAVAILABLE", message) from None
    from ..foreground.consent import obtain_consent

    # Stdin carries the MCP protocol, so there is no way to prompt.
    obtain_consent(flags["untrusted"], ask=False)

    def tell_of_batches() -> None:
        for line in left_at_providers(Reader(root)):
            say(line, err=True)

    flags |= {"allow": allow or None, "slots": slots_asked(), "ray": ray_asked()}
    serve(root, Path.cwd(), flags, tell_of_batches)


COMMANDS = (mcp,)
