"""A Python host with its own agents: find the broken relative links in a folder's Markdown files.

python examples/link_check.py FOLDER
"""

import asyncio
import json
import re
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote

from callboard import Runtime, Task


def extract(task: Task) -> dict[str, list[str]]:
    """A plain function runs on a thread. What it returns is checked against the task's schema."""
    page = task.call_tool("read", path=task.prompt)
    if not page["ok"]:
        raise OSError(page["message"])
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page["text"])
    links = re.findall(r"\]\(([^)\s]+)", prose)
    return {"links": sorted({link for link in links if not re.match(r"[a-z]+:|#", link)})}


async def resolve(task: Task) -> str:
    """An async one runs on the host's own event loop."""
    job = json.loads(task.prompt)
    target = (task.workspace / job["page"]).parent / unquote(job["link"].partition("#")[0])
    return "" if await asyncio.to_thread(target.exists) else "no such file"


async def main(folder: Path, pages: list[str], root: str) -> int:
    agents = {"extract": extract, "resolve": resolve}
    async with Runtime(root, workspace=folder, agents=agents, max_agents=20_000) as runtime:
        done = await runtime.start(Path(__file__).with_suffix(".js"), args={"pages": pages})
    if done.status != "completed":
        raise SystemExit(f"The check {done.status}: {done.error}")
    for each in done.result["broken"]:
        print(f"{each['page']}: {each['link']}: {each['problem']}")
    for page in done.result["unread"]:
        print(f"{page}: could not be read")
    print(f"{len(pages)} pages, {done.result['links']} links, {len(done.result['broken'])} broken")
    return 1 if done.result["broken"] or done.result["unread"] else 0


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else ".")
    found = (path.relative_to(folder) for path in sorted(folder.rglob("*.md")))
    pages = [str(page) for page in found if not any(part.startswith(".") for part in page.parts)]
    with tempfile.TemporaryDirectory() as root:
        sys.exit(asyncio.run(main(folder, pages, root)))
