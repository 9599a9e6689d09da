"""`callboard serve`: a long-lived host with the workbench."""

import logging
import signal
from pathlib import Path

import click

from ...storage.reader import Reader
from ..group import ray_asked, ray_options, slots_asked, slots_option, untrusted_option
from ..render.batches import left_at_providers
from ..render.text import say, stdout_for_results


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=7335, show_default=True, help="0 picks a free one."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--allow-host", metavar="NAME", multiple=True, help="Another name that browsers reach it by.")
@click.option("--open-metrics", is_flag=True, default=None, help="Serve /metrics without the token.")
@slots_option
@ray_options
@untrusted_option
@click.pass_obj
def serve(
    root: Path,
    port: int,
    host: str,
    allow_host: tuple[str, ...],
    open_metrics: bool | None,
    untrusted: bool | None,
) -> None:
    """Be a long-lived host, with a page on which to watch and steer its runs and teams.

    It goes on with interrupted work. The first line of its output is the page's address, with the token.
    """
    from ...host.join_or_host import JoinOrHost
    from ...host.web import serving
    from ..foreground.consent import obtain_consent

    obtain_consent(untrusted)
    logging.basicConfig(format="%(message)s")

    def ready(url: str) -> None:
        say(url)
        if not api.own:
            say(f"Another process holds {root}. This shows its runs, and takes over when it ends.", err=True)
        say("Ctrl-C ends it, and leaves unfinished work to be resumed.", err=True)

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, leave)
    with (
        stdout_for_results(),
        JoinOrHost(root, Path.cwd(), untrusted=untrusted, slots=slots_asked(), ray=ray_asked()) as api,
    ):
        try:
            serving.serve(api, Path.cwd(), (host, port), allow_host, open_metrics or None, ready)
        finally:
            closing = api.own is not None
            api.close(drain=True)
            for line in left_at_providers(Reader(root)) if closing else ():
                say(line, err=True)


COMMANDS = (serve,)
