"""Loads the templates of a Child's own prompts: the repair and the follow-up."""

from pathlib import Path
from string import Template

PROMPTS = {
    name: Template((Path(__file__).parent / "prompts" / f"{name}.md").read_text("utf-8"))
    for name in ("repair", "follow_up")
}
