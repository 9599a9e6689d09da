"""What a Child says to its agent in its own name."""

from functools import cache
from pathlib import Path
from string import Template


@cache
def prompt(name: str) -> Template:
    return Template((Path(__file__).parent / "prompts" / f"{name}.md").read_text("utf-8"))
