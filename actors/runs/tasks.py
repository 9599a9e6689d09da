"""A run's tasks, from the call that asks for one to its place in the queue, or to an earlier result."""

from msgspec import UNSET
from msgspec.structs import replace

from ...agents.project.plugin_root import with_plugin_root
from ...protocol.base import Json
from ...protocol.errors import Refusal
from ...protocol.events import CacheHit, CallMark, Warned
from ...protocol.launch import Launch
from ...protocol.run_state import TaskState
from ...protocol.tasks import Setup, TaskImage, TaskResult
from ...protocol.turns import Access
from ..core.call_keys import Keys, fingerprint
from ..core.latest_tasks import Hit
from ..core.memo import Memo, split_key, task_number
from ..core.outbox import Outbox
from ..core.replay import Bound, Replay
from ..core.worktree_paths import own_checkout, place_of
from ..routing.call_payloads import TaskRequest, compose_prompt
from ..routing.named_tools import NamedTools
from ..routing.route import Roster, route
from ..routing.work_limits import within_work
from .admission import Admission, OpenTask
from .replies import Replies


class Tasks:
    def __init__(
        self,
        out: Outbox,
        replies: Replies,
        admission: Admission,
        launch: Launch,
        access: Access,
        roster: Roster,
        memo: Memo,
        replay: Replay | None,
    ) -> None:
        self._out = out
        self._state = state = out.state
        self._replies = replies
        self._admission = admission
        self._launch = launch
        self._options = launch.options
        self.takes_controls = launch.task_controls
        self.rehearsed = launch.options.rehearsal
        self._manifest = launch.source.manifest
        self._access = access
        self._roster = roster
        self._named_tools = NamedTools(launch, roster, out.warn)
        self._memo = memo
        self._keys = Keys()
        self._last_number = max(memo.last_task, 0, *map(task_number, state.tasks))
        self._executed = len(state.tasks) - state.hits + (replay.retries.total() if replay else 0)
        self.asked = 0
        self.held = 0
        """How many tasks `--only` leaves for a later resume. Their calls stay pending."""

    def allow_retry(self) -> bool:
        """A retry is one more agent, within the run's limit."""
        most = self._options.max_agents
        if self._executed >= (most := min(most, self._manifest.max_agents) if self._manifest else most):
            self._out.warn(f"A failed task was not retried, since the run has used up its {most} agents.")
            return False
        self._executed += 1
        return True

    def reuse_to_validate(self, request: TaskRequest, images: tuple[TaskImage, ...]) -> TaskResult | None:
        """The earlier result that the request would get, if validators must see it first.

        They are no part of the cache key, and may have changed. `--only` keeps results whatever has changed.
        """
        if not (self._memo and self._has_validators(request.output_schema)) or self._launch.only:
            return None
        prompt, _, setup_key, setup = self._resolve(request)
        hit = self._memo.find(self._next_key(request, prompt, _result_key(setup, setup_key), images))
        return hit.result if hit and hit.result and hit.result.structured is not UNSET else None

    def _next_key(self, request: TaskRequest, prompt: str, given: str, images: tuple[TaskImage, ...]) -> str:
        return self._keys.peek_task(
            self._memo, request, prompt, fingerprint((given, images)) if images else given
        )

    def request(
        self,
        request: TaskRequest,
        call: CallMark,
        phase: str | None,
        op: str,
        images: tuple[TaskImage, ...],
        reuse: bool = True,
    ) -> None:
        prompt, note_at, setup_key, setup = self._resolve(request)
        key = self._next_key(request, prompt, _result_key(setup, setup_key), images)
        phase = request.phase or phase
        if reuse and (hit := self._memo.recall(key, request, self._state)) and hit.result:
            task_id, stale = hit.result.task_id, bool(self._state.writers)
            kept = hit.asks != split_key(key)[0]
            self._out.record(CacheHit(task_id, key, hit.run_id, call, hit.result, phase, stale, kept))
            for missed in hit.missed:
                self._out.record(missed)
            self._reply_from(self._state.tasks[task_id], call.id, op == "spawnAgent")
        elif self._memo.holds(key):
            self.held += 1
        elif self._manifest and self._executed >= self._manifest.max_agents:
            raise Refusal(
                "MAX_AGENTS",
                f"The run has used up the {self._manifest.max_agents} agents of its manifest's maxAgents.",
            )
        elif self._executed >= (most := self._options.max_agents):
            error = f"The run has used up its {most} agents. Raise --max-agents (max_agents) for more."
            if not self._state.limit_reached:
                self._out.record(Warned(error, error=error, limit="maxAgents"))
            raise Refusal("MAX_AGENTS", error)
        else:
            self._executed += 1
            self._last_number += 1
            self._named_tools.check(prompt, setup)
            self._warn_if_edited(request.name)
            note = None if op == "agent" else note_at
            task = OpenTask(
                f"task-{self._last_number}", request.name, phase, prompt, note, setup, setup_key, key, call
            )
            task.images = images
            if not setup.worktree or setup.worktree_name:
                # What a failed attempt changed is still there, and counts as this task's work.
                task.trail = self._memo.trail_of(key)
            left = self._memo.unfinished(key)
            if setup.kind == "model" and left and left.task_id not in self._state.tasks:
                # Under its old id, which names its worktree.
                task.id, task.trail, task.began_in = left.task_id, left.trail, left.began_in
                task.entries, task.lines = left.entries, len(left.entries)
            self._queue(task, op, answered=False)
        self._keys.take(key)
        self.asked += 1

    def rebind(
        self, bound: Bound, call: CallMark, op: str, replay: Replay, request: TaskRequest | None
    ) -> None:
        """Reattach the task that this call made before an interruption. An unfinished one needs `request`."""
        self._keys.take(bound.cache_key)
        known, answered = self._state.tasks[bound.task_id], call.id in replay.answered
        if request is None:
            if not answered:
                self._reply_from(known, call.id, op == "spawnAgent")
            elif (hit := self._hit_of(known)) and op != "spawnAgent":
                self._memo.mark_asked(hit.rank)
            return
        prompt, note_at, setup_key, setup = self._resolve(request)
        note = None if op == "agent" else note_at
        task = OpenTask(
            known.id, known.name, known.phase, prompt, note, setup, setup_key, bound.cache_key, call
        )
        task.entries, task.stored = replay.conversations[known.id], known.id in self._state.batch_of
        task.trail, task.images = replay.trails.get(known.id), bound.images
        task.lines = replay.first_entries.get(known.id, 0) + len(task.entries)
        task.sent, task.retried = replay.sent[known.id].copy(), replay.retries[known.id]
        task.worked_ms = replay.worked_ms.get(known.id, 0) if known.child_id else 0
        task.steers = replay.messages[known.id][sum(entry.steers for entry in task.entries) :]
        if (left := self._memo.unfinished(bound.cache_key)) and left.task_id == task.id:
            task.began_in = left.began_in
        self._queue(task, op, answered)

    def give_result(self, task: TaskState, call: int) -> None:
        """Answer a call that waits for a task which has ended."""
        if hit := self._hit_of(task):
            self._replies.hit(call, hit.rank, result=task.result)
        else:
            self._replies.news(call, result=task.result)

    def warn_if_unheard(self, task: TaskState, message: str) -> None:
        if (hit := self._hit_of(task)) and message not in hit.messages:
            self._out.warn(
                f"{task.name} ({task.id}) was reused, but its child never got the message that the script"
                f" sends it now. `resume --redo {task.id}` runs it again."
            )

    def _warn_if_edited(self, name: str) -> None:
        fork = None if self._launch.ancestors else self._launch.fork
        if fork and (id := fork.editors.get(name)) and id not in self._state.tasks:
            self._out.warn(
                f"{name} runs again, in files that have its earlier edits. To start without them, fork with"
                f" --before {id}."
            )

    def _reply_from(self, task: TaskState, call: int, handle: bool) -> None:
        if not handle:
            self.give_result(task, call)
        elif hit := self._hit_of(task):
            self._replies.hit(call, hit.start_rank, {"taskId": task.id, "name": task.name})
        else:
            self._replies.news(call, {"taskId": task.id, "name": task.name})

    def _hit_of(self, task: TaskState) -> Hit | None:
        return self._memo.source_of(task.hit) if task.hit else None

    def _resolve(self, request: TaskRequest) -> tuple[str, int, str, Setup]:
        if self._manifest and self._manifest.read_only:
            if request.read_only is False:
                raise Refusal(
                    "READ_ONLY", "A task has readOnly: false, but the workflow's manifest is read-only."
                )
            request = replace(request, read_only=True)
        queued = self._admission.queued
        prompt, note_at = compose_prompt(request, lambda id: id in self._state.tasks or id in queued)
        setup = route(request, self._options, self._roster, self._access, self._out.warn)
        if owner := self._launch.owner:
            setup = within_work(setup, owner, self._access.workspace)
        return prompt, note_at, *self._admission.share(setup)

    def _has_validators(self, schema: Json) -> bool:
        """Whether the schema may stand for a model. A rehearsal's placeholders could not pass validators."""
        return schema is not None and self._launch.source.form == "python" and not self.rehearsed

    def _queue(self, task: OpenTask, op: str, answered: bool) -> None:
        task.has_validators = self._has_validators(task.setup.output_schema)
        if task.setup.plugin_root:
            # Only now, so that the folder is no part of the cache key.
            root, at = self._roster.plugin_root or task.setup.plugin_root, task.worktree_note_at
            task.worktree_note_at = at and len(with_plugin_root(task.prompt[:at], root))
            task.prompt = with_plugin_root(task.prompt, root)
        if task.setup.worktree:
            task.place = place_of(self._access.data_root, self._launch, task.id, task.setup.worktree_name)
        elif _uses_files(task.setup) and (place := own_checkout(self._access.data_root, self._launch)):
            # Only now, so that its cache key and prompt are those of the original's task.
            _, task.setup = self._admission.share(
                replace(task.setup, worktree=True, worktree_name=place.name)
            )
            task.place, task.worktree_note_at = place, None
        if op != "spawnAgent":
            task.waits.append(task.call.id)
        task.wants_handle = op == "spawnAgent" and not answered
        self._admission.add(task)


def _uses_files(setup: Setup) -> bool:
    return setup.kind != "model" or setup.tools != () or setup.verification is not None


def _result_key(setup: Setup, setup_key: str) -> str:
    """The setup's part of a cache key. Changing a limit, `batch` or a preloaded skill reuses results."""
    if not (
        setup.timeout_ms
        or setup.retries
        or setup.max_turns
        or setup.batch
        or setup.plugin_root
        or setup.preloaded
    ):
        return setup_key
    return fingerprint(
        replace(
            setup, timeout_ms=None, retries=0, max_turns=None, batch=False, plugin_root=None, preloaded=""
        )
    )
