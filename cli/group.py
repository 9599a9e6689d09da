"""The `callboard` command itself: its root option, and how errors become exit statuses."""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

import click

from ..protocol.errors import CallboardError
from ..sandbox.processes import open_files
from .render.text import say

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
web_option = click.option(
    "--web/--no-web", default=None, help="Let agents fetch pages and search. Commands get no network by it."
)
untrusted_option = click.option(
    "--untrusted", is_flag=True, default=None, help="Ignore what callboard.toml and .mcp.json grant or start."
)

_SLOTS = "callboard.slots"


def _remember_slots(ctx: click.Context, _: click.Parameter, value: int | None) -> None:
    ctx.meta[_SLOTS] = value


slots_option = click.option(
    "--slots",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    expose_value=False,
    callback=_remember_slots,
    help="How many agents may work at once, if this process is the host.  [default: 35]",
)


def slots_asked() -> int | None:
    return click.get_current_context().meta.get(_SLOTS)


_RAY = "callboard.ray"
_F = TypeVar("_F", bound=Callable[..., Any])


def _remember_ray(ctx: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    if value is None or value is False:
        return
    if _RAY in ctx.meta:
        raise click.UsageError("Give --ray or --no-ray, not both.", ctx)
    if value == "":
        raise click.BadParameter("Expected auto, local or HOST:PORT.", ctx, option)
    ctx.meta[_RAY] = False if value is True else value


def ray_options(command: _F) -> _F:
    remembered: dict[str, Any] = {"expose_value": False, "callback": _remember_ray}
    use = "Use this Ray cluster: HOST:PORT, auto for the running one, or local for this machine's cores."
    off = click.option("--no-ray", is_flag=True, help="Ignore `ray` in callboard.toml.", **remembered)
    return click.option("--ray", metavar="ADDRESS", help=use, **remembered)(off(command))


def ray_asked() -> str | Literal[False] | None:
    """The address of `--ray`, or False for `--no-ray`."""
    return click.get_current_context().meta.get(_RAY)


_QUIET = "callboard.quiet"


def _remember_quiet(ctx: click.Context, _: click.Parameter, value: bool) -> None:
    ctx.meta[_QUIET] = value


quiet_option = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=_remember_quiet,
    help="Print no progress: only questions, the summary and the result.",
)


def quiet_asked() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_QUIET))


_WITHHELD = "callboard.withheld"
_STARTING = ("run", "resume", "fork", "rerun", "review", "team", "create", "revise", "serve", "mcp")


def allow_project_imports() -> None:
    """Restore the current directory to `sys.path`. `python -m` removes it until the project is trusted."""
    if context := click.get_current_context(silent=True):
        sys.path[:0] = context.meta.pop(_WITHHELD, [])


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except CallboardError as error:
            say(f"Error: {error}", err=True)
            ctx.exit(2)
        except click.BadParameter as error:
            if error.param and isinstance(error.param.type, click.IntRange | click.FloatRange):
                wanted = f"Expected {_range_in_words(error.param.type)}."
                raise click.BadParameter(wanted, error.ctx, error.param) from None
            raise
        except KeyboardInterrupt:
            ctx.exit(130)


def _range_in_words(kind: click.IntRange | click.FloatRange) -> str:
    low = "" if kind.min is None else f"{'above' if kind.min_open else 'of at least'} {kind.min:,}"
    high = "" if kind.max is None else f"{'below' if kind.max_open else 'at most'} {kind.max:,}"
    number = "a whole number" if isinstance(kind, click.IntRange) else "a number"
    return f"{number} {' and '.join(filter(None, (low, high)))}"


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--root",
    type=click.Path(file_okay=False, path_type=Path),
    default=".callboard",
    show_default=True,
    help="The data root. The workspace is always the current directory.",
)
@click.version_option(package_name="callboard")
@click.pass_context
def main(ctx: click.Context, root: Path) -> None:
    """Run workflows and teams of many AI agents, and look at what they did.

    A RUN is a run's id, a unique prefix of it, its name, or `last`.
    """
    # `python -m callboard` withholds the current directory from the import path, and hands it over here.
    ctx.meta[_WITHHELD] = ctx.obj or []
    if ctx.invoked_subcommand not in _STARTING:
        allow_project_imports()
    open_files.raise_limit()
    ctx.obj = root.expanduser().resolve()
