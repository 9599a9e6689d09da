"""The command line of the benchmarks that have rows to choose from."""

import argparse
import os
from collections.abc import Collection
from pathlib import Path


def add_peers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peers",
        type=_python,
        metavar="PYTHON",
        help="a Python that has peers.txt; else Callboard runs alone",
    )


def _python(text: str) -> Path:
    if not (os.path.isfile(text) and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(
            f"{text} is not a program. Give the Python of a venv with benchmarks/peers.txt."
        )
    return Path(text)


def parse_rows(
    parser: argparse.ArgumentParser, rows: Collection[str], samples: int | None = 3
) -> argparse.Namespace:
    """Add the arguments that choose and size rows, and parse the command line.

    `samples` is the default, or None if each row has its own.
    """
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all: {', '.join(rows)}")
    parser.add_argument(
        "--samples",
        type=int,
        default=samples,
        help=f"for each row, in place of {samples or 'its own number'}",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiply each size, as for a smoke test")
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample")
    given = parser.parse_args()
    if unknown := [row for row in given.rows if row not in rows]:
        parser.error(f"there is no row '{unknown[0]}'. Choose from {', '.join(rows)}.")
    if given.samples is not None and given.samples < 1:
        parser.error("--samples must be at least 1.")
    if not 0 < given.scale <= 10:
        parser.error("--scale must be above 0, and at most 10.")
    return given
