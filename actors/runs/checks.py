"""A script's `check`: a command that the host runs and records. It takes no slot."""

from functools import partial

from ...protocol.errors import Refusal
from ...protocol.events import CallMark, EvidenceRecorded
from ...protocol.evidence import Check
from ...protocol.launch import Launch
from ...protocol.messages import CheckDone
from ...protocol.tasks import WorktreePath
from ...protocol.turns import Access
from ..child.verifier import doubt_warning
from ..core.effects import RunCheck
from ..core.outbox import Outbox
from ..routing.check_permission import may_run
from ..routing.route import allow_pattern, not_permitted
from .questions import Questions
from .rehearsed_checks import RehearsedChecks
from .replies import Replies
from .worktree_paths import place_of


class Checks:
    def __init__(
        self, out: Outbox, replies: Replies, questions: Questions, launch: Launch, access: Access, root: str
    ) -> None:
        self._out = out
        self._replies = replies
        self._questions = questions
        self._launch = launch
        self._access = access
        self._root = root
        self._rehearsed = RehearsedChecks(launch.check_outcome)
        self.running: dict[int, WorktreePath | None] = {}
        self.places: set[WorktreePath] = set()

    def request(self, check: Check, worktree: str | None, mark: CallMark) -> None:
        permitted = may_run(check, self._access)
        if self._launch.options.rehearsal:
            if not (permitted or self._access.attended):
                self._out.warn(f"In a real run: {not_permitted(check)}", allow_pattern(check))
            self._replies.value(mark.id, self._rehearsed.result(check))
            return
        place = place_of(self._root, self._launch, shared=worktree) if worktree else None
        start = partial(self._start, check, place, mark.id)
        if permitted:
            start()
        elif self._access.attended:
            self._questions.approve_check(check, mark, start)
        else:
            raise Refusal("PERMISSION_DENIED", not_permitted(check))

    def _start(self, check: Check, place: WorktreePath | None, call: int) -> None:
        self.running[call] = place
        if place:
            self.places.add(place)
        self._out.do(RunCheck(call, check, f"check-{self._launch.run_id[-12:]}-{call}", place))

    def done(self, done: CheckDone) -> None:
        place = self.running.pop(done.call)
        for warning in done.warnings:
            self._out.warn(warning)
        if (evidence := done.evidence) is None:
            assert done.fault
            self._replies.fault(done.call, done.fault)
            return
        self._out.record(EvidenceRecorded(evidence, place=place))
        value = {
            "ok": evidence.status == "completed",
            "status": evidence.status,
            "exitCode": evidence.exit_code,
            "stdout": done.stdout,
            "stderr": done.stderr,
            "evidenceId": evidence.id,
        }
        if evidence.doubt:
            value["doubt"] = evidence.doubt
            self._out.warn(doubt_warning(evidence.doubt))
        self._replies.news(done.call, value)
