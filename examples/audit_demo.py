"""`make demo`: audit Callboard's own source, `kill -9` the host halfway, resume, and count what was repeated.

The host is a second process, which runs audit.js. This one watches the run through `connect`.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from audit_agents import FOCUS, inspector
from rich.console import Console
from rich.progress import BarColumn, Progress

from callboard import CallboardError, Event, HostGone, RunHandle, Runtime, Snapshot, Task, connect

REPOSITORY = Path(__file__).resolve().parent.parent
DEFAULT_ROOT = REPOSITORY / ".callboard"
FOLDERS = ("actors", "agents", "cli", "host", "protocol", "sandbox", "storage", "workflows")
TOP = 5

console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 100)


def be_host(root: Path, model: str | None, files: list[str], run_id: str) -> None:
    """Start or resume the audit, print its id, and stay until the demo closes stdin or dies."""

    def inspect(task: Task) -> dict[str, object]:
        if not run_id and task.name == f"audit {files[-1]}":
            task.cancelled.wait()  # Functions are so quick that the audit could end before the kill.
        return inspector(task)

    agents = {"model": model} if model else {"agents": {"inspector": inspect}, "default_agent": "inspector"}
    with Runtime(root, REPOSITORY, **agents) as runtime:
        if run_id:
            run = runtime.resume(run_id)
        else:
            run = runtime.start(REPOSITORY / "examples" / "audit.js", args={"files": files, "focus": FOCUS})
        print(run.id, flush=True)
        sys.stdin.read()


@contextmanager
def start_host(root: Path, run_id: str = "") -> Iterator[tuple[subprocess.Popen, RunHandle]]:
    command = [sys.executable, __file__, *sys.argv[1:], f"--root={root}", f"--be-host={run_id}"]
    # In its own session, Ctrl-C reaches only the demo, which then closes the host's stdin.
    host = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    try:
        if not (run_id := host.stdout.readline().strip()):
            raise SystemExit(1)  # The host has printed why.
        yield host, connect(root).get(run_id)
    finally:
        host.communicate()


def watch(host: subprocess.Popen, run: RunHandle, files: int, kill_after: int | None = None) -> Snapshot:
    """Show progress until the run ends, or kill the host once `kill_after` files have been audited."""
    steps: dict[str, str] = {}
    ended = {"Audit": 0, "Verify": 0}
    running: set[str] = set()
    label = f"{'Started' if kill_after else 'Resumed'} in process {host.pid}"
    with Progress(label, BarColumn(20), "{task.description}", console=console) as progress:
        bar = progress.add_task("", total=files)
        for event in run.events():
            task = event.data.get("taskId")
            if event.type == "agent-started":
                steps[task] = event.data["phase"]
                running.add(task)
            elif event.type == "agent-completed":
                running.discard(task)
                ended[steps[task]] += "result" in event.data
            text = f"{ended['Audit']}/{files} files, {ended['Verify']} findings, {len(running)} running"
            progress.update(bar, completed=ended["Audit"], description=text)
            if kill_after and ended["Audit"] >= kill_after and host.returncode is None:
                host.kill()
                host.wait()
    return run.wait()


@dataclass
class Recovery:
    finished: int
    """Tasks that had a result when the host died."""
    repeated: int
    """Those of them that an agent worked on again."""


def count_recovery(events: Iterable[Event]) -> Recovery:
    """A task is known by its name and prompt, so a repeat under a new id would count too."""
    tasks: dict[str, tuple[str, str]] = {}
    finished: set[tuple[str, str]] = set()
    worked_after: set[tuple[str, str]] = set()
    recovered = False
    for event in events:
        data = event.data
        if event.type == "agent-started":
            tasks[data["taskId"]] = (data["name"], data["prompt"])
        if event.type == "workflow-recovered":
            recovered = True
        elif recovered and event.type in ("agent-started", "agent-continued", "model-request"):
            worked_after.add(tasks[data["taskId"]])
        elif not recovered and event.type == "agent-completed" and data["outcome"] == "completed":
            finished.add(tasks[data["taskId"]])
    return Recovery(len(finished), len(finished & worked_after))


def say(text: str, style: str | None = None, *, wrap: bool = False) -> None:
    """Print a line, cut to the screen. A model may have written it, so control characters are dropped."""
    text = "".join(char if char.isprintable() else " " for char in text)
    console.print(text, style=style, no_wrap=not wrap, overflow="ellipsis")


def report(done: Snapshot, recovery: Recovery) -> None:
    found, counts, cost = done.result, done.process.counts, done.cost
    tokens = f", {cost.token_usage:,} tokens" if cost.token_usage is not None else ""
    console.print()
    say(
        f"Counted from the store: {recovery.repeated} of {recovery.finished} finished tasks were repeated.",
        "bold red" if recovery.repeated else "bold green",
    )
    say(
        f"In all: {counts.completed} tasks completed, {counts.failed} failed, up to {cost.peak_concurrency}"
        f" agents at once{tokens}, {cost.wall_clock_duration_ms / 1000:.1f} s."
    )
    if done.outcome.errors:
        say(f"First failure: {done.outcome.errors[0].message[:250]}", "red", wrap=True)
    console.print()
    confirmed = found["confirmed"]
    tally = ", ".join(f"{len(found[status])} {status}" for status in ("confirmed", "refuted", "unverified"))
    title = "Placeholder findings of a rehearsal" if done.rehearsal else "Top findings"
    say(f"{title} in {found['audited']} files ({tally}){':' if confirmed else '.'}", "bold")
    for finding in confirmed[:TOP]:
        say(f"  {finding['file']}:{finding['line']}  {finding['claim']} {finding['reason']}")


def free_root() -> Path:
    """The repository's own root, or a new one if a host holds it, such as the last demo's workbench."""
    try:
        connect(DEFAULT_ROOT)
    except HostGone:
        return DEFAULT_ROOT
    (cache := REPOSITORY / ".cache").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="demo-", dir=cache))


def command_line(root: Path, *arguments: str) -> str:
    def short(path: Path) -> str:
        return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)

    option = [] if short(root) == ".callboard" else ["--root", short(root)]
    return shlex.join([short(Path(sys.executable).with_name("callboard")), *option, *arguments])


def demo(root: Path, model: str | None, files: int) -> int:
    say(f"Callboard audits {files} of its own source files, and is killed halfway.", "bold")
    say(f"It looks for {FOCUS}.")
    say("One agent reads each file, and another tries to refute each finding.")
    say(f"The agents run on {model}." if model else "The agents are Python functions: no key is needed.")
    console.print()
    with start_host(root) as (host, run):
        done = watch(host, run, files, kill_after=(files + 1) // 2)
    if done.status == "interrupted":
        say(f"$ kill -9 {host.pid}   # {done.process.counts.completed} tasks had finished", "bold red")
        with start_host(root, run.id) as (host, run):
            done = watch(host, run, files)
    elif done.status == "completed":
        raise SystemExit("The audit ended before its host could be killed. Run the demo again.")
    if done.status != "completed":
        why = done.error or done.wait_reason or "its host went away"
        say(f"The audit did not complete ({done.status}): {why}", "red", wrap=True)
    else:
        report(done, count_recovery(run.events()))
    console.print(f"\nSee every task in the workbench:  {command_line(root, 'serve')}", soft_wrap=True)
    console.print(f"Add this to the address it prints:  #run/{run.id}", soft_wrap=True)
    return 1 if done.status != "completed" else 3 if done.process.counts.failed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", action="append", choices=FOLDERS, help="audit only this folder")
    parser.add_argument("--model", help="run the agents on this model, not as Python functions")
    parser.add_argument("--root", type=Path, help="where to record the run")
    parser.add_argument("--be-host", help=argparse.SUPPRESS)
    given = parser.parse_args()
    root = given.root.resolve() if given.root else free_root()
    paths = [path for folder in given.folder or FOLDERS for path in (REPOSITORY / folder).rglob("*.py")]
    files = sorted({str(path.relative_to(REPOSITORY)) for path in paths})
    if given.be_host is None:
        return demo(root, given.model, len(files))
    be_host(root, given.model, files, given.be_host)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CallboardError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. The host has ended, and finished tasks are in the store.", file=sys.stderr)
        sys.exit(130)
