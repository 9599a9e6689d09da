"""One workflow or team, from its start through its linked runs to the verdict on it."""

import re
import shutil
import time
from pathlib import Path

from .breach import Breach
from .players import MEMBERS, answer_to, works_of

FLOWS = Path(__file__).parent / "flows"
KINDS = ("with_meta.js", "with_run.js", "in_python.py", "team")
_PLAYERS = ({"agentType": "plain"}, {"agentType": "awaited"}, {})
KILLED = re.compile(r"signal 9\b")
"""The only cause for which a run or a task may fail."""


class Job:
    def __init__(self, name, folder, chance):
        self.name = name
        self.kind = chance.choice(KINDS)
        self.workspace = folder / "jobs" / name
        self.workspace.mkdir()
        self.workspace.with_suffix(".stamps").touch()
        width = 50 if chance.random() < 0.03 else chance.randint(1, 6)
        items = [f"{name}-{each}" for each in range(width)]
        self.args = {"items": items, "first": chance.choice(_PLAYERS), "second": chance.choice(_PLAYERS)}
        self.leaf = chance.choice(("leaf", None))
        self.goes_on_after_stop = chance.random() < 0.5
        self.line = []
        """Its runs' ids, oldest first."""
        self.stopped = set()
        """Those that the soak has asked to stop."""
        self.paused_until = None
        self.began = time.monotonic()

    def __str__(self):
        return f"{self.name} ({self.kind}: {', '.join(self.line)})"

    def start(self, client):
        """The key makes it safe to ask again when the host was killed before it answered."""
        terms = {"key": self.name, "workspace": self.workspace, "approved": True}
        if self.kind == "team":
            cast = {"lead": "lead", "member": "member", "leaf": self.leaf}
            run = client.start_team("Make the files.", permissions="write", allow=["test *"], **cast, **terms)
        else:
            run = client.start(FLOWS / self.kind, args=self.args, **terms)
        self.line.append(run.id)

    def check_result(self, done):
        if self.kind == "team":
            wanted = {id: "accepted" for name in MEMBERS for id in works_of(self.name, name)}
            got = {work.work_id: work.state for work in done.team.works}
        else:
            wanted = [answer_to(f"{answer_to(item)}+json") for item in self.args["items"]]
            got = done.result
        if got != wanted:
            raise Breach(f"{self} gave {got}, not {wanted}.")

    def check_nothing_redone(self, reader, stamps):
        """Give the numbers of recorded results and of executions."""
        executions = stamps.of(self.name)
        last, recorded = dict(executions), {}
        for run_id in self.line:
            for subject, answer in self._edges(reader.records(run_id)):
                # A linked team's stream begins with what it took over.
                if subject in recorded and self.kind != "team":
                    raise Breach(f"{self}: {subject} had a result, and got another child in {run_id}.")
                if answer is not None:
                    recorded[subject] = answer
                    if last[subject] not in answer:
                        raise Breach(f"{self}: {subject} ran again after its result {answer} was recorded.")
        return len(recorded), len(executions)

    def _edges(self, records):
        """A subject with None for each start, and with its answer for each result."""
        prompts = {}
        for event in (record.event() for record in records):
            data = event.data
            if self.kind == "team":
                if event.type == "work-reported":
                    yield data["workId"], data["summary"]
            elif event.type == "agent-started":
                prompts[data["taskId"]] = data["prompt"].split()[0]
                yield prompts[data["taskId"]], None
            elif event.type == "agent-completed" and (result := data.get("result")):
                if data["outcome"] == "completed":
                    yield prompts[data["taskId"]], result["finalText"]
                elif data["outcome"] == "failed" and not KILLED.search(data["error"]):
                    raise Breach(f"{self}: {data['taskId']} failed: {data['error']}")

    def remove_files(self):
        shutil.rmtree(self.workspace)
        self.workspace.with_suffix(".stamps").unlink()
