"""A script's `check`: a command that the host runs and records. It takes no slot."""

from functools import partial

from ...protocol.errors import Refusal
from ...protocol.events import CallMark, EvidenceRecorded
from ...protocol.evidence import Check
from ...protocol.launch import Launch
from ...protocol.messages import IoDone
from ...protocol.tasks import WorktreePath
from ...protocol.turns import Access
from ..child.verifier import doubt_warning
from ..core.io_waits import IoWaits
from ..core.memo import Memo
from ..core.outbox import Outbox
from ..core.worktree_paths import own_checkout, place_of
from ..routing.check_permission import may_run
from ..routing.route import allow_pattern, not_permitted
from ..routing.work_limits import no_worktree
from .effects import CheckDone, RunCheck
from .file_records import FileRecorder
from .questions import Questions
from .rehearsed_checks import RehearsedChecks
from .replies import Replies


class Checks:
    def __init__(
        self,
        out: Outbox,
        replies: Replies,
        questions: Questions,
        io: IoWaits,
        launch: Launch,
        access: Access,
        files: FileRecorder,
        memo: Memo,
    ) -> None:
        self._files = files
        self._out = out
        self._replies = replies
        self._questions = questions
        self._launch = launch
        self._access = access
        self._io = io
        self._memo = memo
        self._rehearsed = RehearsedChecks(launch.check_outcome)
        self.running: set[int] = set()
        self.places: set[WorktreePath] = set()

    def request(self, check: Check, worktree: str | None, mark: CallMark) -> None:
        if recorded := self._memo.recorded_check(mark.digest):
            self._replies.news(mark.id, recorded)
            return
        if worktree and self._launch.owner:
            raise no_worktree()
        permitted = may_run(check, self._access)
        if self._launch.options.rehearsal:
            if not (permitted or self._access.attended):
                self._out.warn(f"In a real run: {not_permitted(check)}", allow_pattern(check))
            self._replies.value(mark.id, self._rehearsed.result(check))
            return
        root, launch = self._access.data_root, self._launch
        place = place_of(root, launch, shared=worktree) if worktree else own_checkout(root, launch)
        start = partial(self._start, check, place, mark.id)
        if permitted:
            start()
        elif self._access.attended:
            self._questions.approve_check(check, mark, start)
        else:
            raise Refusal("PERMISSION_DENIED", not_permitted(check))

    def _start(self, check: Check, place: WorktreePath | None, call: int) -> None:
        self.running.add(call)
        if place:
            self.places.add(place)
        self._files.before_check(place, partial(self._run, check, place, call))

    def _run(self, check: Check, place: WorktreePath | None, call: int) -> None:
        def ran(answer: IoDone) -> None:
            self._files.after_change(place, partial(self._done, call, place, answer))

        if self._replies.closed:
            self.running.remove(call)
        else:
            self._io.start(RunCheck(check, f"check-{self._launch.run_id[-12:]}-{call}", place), ran)

    def _done(self, call: int, place: WorktreePath | None, answer: IoDone) -> None:
        self.running.remove(call)
        if answer.fault:
            self._replies.fault(call, answer.fault)
            return
        done: CheckDone = answer.value
        evidence = done.evidence
        for warning in done.warnings:
            self._out.warn(warning)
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
        self._replies.news(call, value)
