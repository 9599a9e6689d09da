"""Keeps a host busy with jobs, disturbs it at random, and judges each job as it ends."""

import json
import os
import random
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

from callboard import CallboardError, HostGone, connect
from callboard.storage.reader import Reader
from support.command import CALLBOARD
from support.model_server import MODELS

from .breach import PATIENCE, Breach
from .jobs import KILLED, Job
from .players import SLOTS
from .processes import CHECKER, WORKER, HostProcess
from .samples import check_flat, take_sample

JOBS_AT_ONCE = 8
_TICK_SECONDS = 0.25
_STARTS_A_TICK = 0.4
_CROWD = "export const meta = {name: 'crowd'}; return parallel(args.map(n => () => agent(n)))"
# These tell of the machine, or of a run that the soak has paused itself.
_HARMLESS = {"NO_SANDBOX", "NO_GIT", "LITTLE_DISK", "RESUMABLE"}


class Driver:
    def __init__(self, folder, seed, server, stamps):
        self.folder, self.server, self.stamps = folder, server, stamps
        self.root = folder / ".callboard"
        self.reader = Reader(self.root)
        self.seed, self.chance = seed, random.Random(seed)
        self.env = server.env | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
        }
        self.jobs, self.made = [], 0
        self.disturbances, self.endings, self.tasks = Counter(), Counter(), Counter()
        self.samples = []
        self.audits = 0
        self.host = None
        (folder / "jobs").mkdir()
        (folder / "callboard.toml").write_text(f'model = "{MODELS["openai"]}"\n')

    def open_host(self):
        self.host = HostProcess(self.folder, self.env)
        self.host.blocks()  # It answers once it has taken up the interrupted runs.
        self.client = connect(self.root, wait=PATIENCE)
        self.audit()

    def audit(self):
        command = [*CALLBOARD, "doctor", "--json"]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        if done.returncode or any(w["code"] not in _HARMLESS for w in json.loads(done.stdout)["warnings"]):
            raise Breach(f"doctor says: {done.stdout}{done.stderr}")
        if "Traceback" in (self.folder / "host.log").read_text():
            raise Breach("There is a traceback in host.log.")
        self.audits += 1

    def work(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._step()
            time.sleep(_TICK_SECONDS)

    def kill_host(self):
        """From another thread, so that it may land in the middle of a request."""
        killer = threading.Timer(self.chance.uniform(0, 0.3), self.host.kill)
        killer.start()
        try:
            while killer.is_alive():
                self._step()
                killer.join(0.05)
        except HostGone:
            if not self.host.killed:
                raise
        killer.join()
        self.host.end()
        self.disturbances["hosts killed"] += 1
        self.open_host()

    def finish_jobs(self):
        while self.jobs:
            self._tend_all()
            time.sleep(_TICK_SECONDS)

    def fill_thread_pool(self):
        """The pool keeps a thread for the most functions that ever ran at once, which is not a leak."""
        run = self.client.start(source=_CROWD, args=list(map(str, range(SLOTS))), default_agent="crowd")
        run.wait(PATIENCE)

    def sample(self):
        self.finish_jobs()
        self.samples.append(take_sample(self.host, self.client, self.server, self.made))
        check_flat(self.samples[0], self.samples[-1])

    def _step(self):
        if len(self.jobs) < JOBS_AT_ONCE and self.chance.random() < _STARTS_A_TICK:
            self.made += 1
            self.jobs.append(Job(f"job{self.made}", self.folder, random.Random(f"{self.seed} {self.made}")))
        self._tend_all()
        for name, odds, disturb in (
            ("pauses", 0.08, self._pause),
            ("stops", 0.03, self._stop),
            ("spells of 429s", 0.02, self._limit_rate),
            ("workers killed", 0.04, lambda: self.host.kill_child(WORKER, self.chance.choice)),
            ("checkers killed", 0.025, lambda: self.host.kill_child(CHECKER, self.chance.choice)),
            ("prunes", 0.02, self._prune),
        ):
            if self.chance.random() < odds:
                self.disturbances[name] += disturb()

    def _pause(self):
        if not self.jobs:
            return False
        job = self.chance.choice(self.jobs)
        job.paused_until = time.monotonic() + self.chance.uniform(0, 3)
        return self.client.get(job.line[-1]).pause()

    def _stop(self):
        if not self.jobs:
            return False
        job = self.chance.choice(self.jobs)
        job.stopped.add(job.line[-1])
        return self.client.get(job.line[-1]).stop()

    def _limit_rate(self):
        self.server.script.limited_until = time.monotonic() + self.chance.uniform(0.1, 1.2)
        return True

    def _prune(self):
        """Spare every run that has yet to be judged."""
        wanted = {run_id for job in self.jobs for run_id in job.line}
        keep = max((at for at, run in enumerate(self.client.runs(), 1) if run.run_id in wanted), default=0)
        deleted = self.client.prune(keep=keep).deleted
        self.disturbances["runs pruned"] += len(deleted)
        return True

    def _tend_all(self):
        for job in self.jobs.copy():
            try:
                self._tend(job)
            except CallboardError as error:
                # A start or a resume needs a checker, which may be the one that was just killed.
                if error.code != "CHECK_CRASHED" or not KILLED.search(error.message):
                    raise
                self.disturbances["requests refused for a killed checker"] += 1
        # A job with no run yet cannot be disturbed, so ask again at once.
        if not all(job.line for job in self.jobs):
            self._tend_all()

    def _tend(self, job):
        if not job.line:
            job.start(self.client)
        # The host may have been killed between a linked run's start and its answer.
        while later := self.reader.successor(job.line[-1]):
            job.line.append(later)
        run = self.reader.brief(job.line[-1])
        if time.monotonic() - job.began > PATIENCE:
            raise Breach(f"{job} is still {run.status} after {PATIENCE} s: {run.wait_reason}")
        match run.status:
            case "running":
                pass
            case "interrupted" if self.host.killed:
                pass
            case "paused" if job.paused_until and not run.paused_for:
                if time.monotonic() > job.paused_until:
                    self.disturbances["pauses lifted"] += self.client.get(run.run_id).resume()
            case "stopped" if run.run_id in job.stopped:
                if job.goes_on_after_stop:
                    self._resume(job, "stopped runs resumed")
                else:
                    self._retire(job, "left stopped")
            case "failed" if KILLED.search(run.error):
                self._resume(job, "failed runs resumed")
            case "completed" if run.outcome.status == "partial" and job.kind != "team":
                job.check_nothing_redone(self.reader, self.stamps)
                self._resume(job, "partial runs resumed")
            case "completed":
                job.check_result(self.reader.snapshot(run.run_id))
                self._retire(job, job.kind)
            case _:
                raise Breach(f"{job} is {run.status}: {run.error or run.wait_reason}")

    def _resume(self, job, why):
        linked = self.client.resume(job.line[-1], approved=True).id
        if linked in job.line:
            raise Breach(f"{job} has ended, but resuming it started no linked run.")
        job.line.append(linked)
        job.paused_until = None
        self.disturbances[why] += 1

    def _retire(self, job, ending):
        recorded, executed = job.check_nothing_redone(self.reader, self.stamps)
        self.tasks.update(recorded=recorded, executed=executed)
        self.endings[ending] += 1
        self.jobs.remove(job)
        # A stopped job's function or request may still be on its way out.
        if ending != "left stopped":
            job.remove_files()
