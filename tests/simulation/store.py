"""What outlasts a crash. It answers as a `Reader` does, so that the real resume planning runs on it."""

from collections import defaultdict

import msgspec

from callboard.actors.core.endings import amend
from callboard.actors.journal import ends_of_workflows
from callboard.protocol import events
from callboard.protocol.errors import BadInput
from callboard.protocol.events import StoredEvent
from callboard.protocol.fold import apply, fold, lose_host
from callboard.protocol.launch import Launch
from callboard.protocol.messages import Append, IndexedEntry
from callboard.protocol.scripts import Delivery
from callboard.protocol.views.audit import row_differences
from callboard.protocol.views.snapshot import Snapshot, brief_snapshot, full_snapshot
from callboard.storage import codec
from callboard.storage.reader import Reader

from .scheduler import require
from .views import check_views


def _stored(value, kind):
    return codec.unpack(codec.pack(value), kind)


class Stream:
    def __init__(self, run_id, others):
        self.run_id = run_id
        self._others = others
        self.launch = self.row = self.state = None
        self.records = []
        self.lines = defaultdict(list)
        self.messages = defaultdict(list)
        """By task, the `send` messages and follow-ups that its latest child must read."""
        self._sent = defaultdict(list)
        self._first_entries = defaultdict(int)
        self.deliveries = []
        """The JSON of each reply, as the script must get it."""
        self.ahead = {}
        """By index, the JSON of the reused replies that the script got before they were recorded."""
        self.unused_verdicts = {}
        """By task, the arguments of the tool calls that were decided while it had no slot."""
        self.verdicts_due = {}
        """By task, those that were unused when the run was last recovered."""

    def add(self, record):
        self.records.append(record)
        self._follow_verdicts(record.fact)
        if getattr(record.fact, "timed_out", False):
            question = self.state.questions[record.fact.question_id]
            require(question.is_overdue(record.time), "deadlines-hold", record)
        if self.state:
            apply(self.state, record)
        else:
            self.state = fold([record])
        match fact := record.fact:
            case events.Replied():
                value = self.state.tasks[fact.result_of].result if fact.result_of else fact.value
                text = msgspec.json.encode(Delivery(fact.call.id, fact.budget, value, fact.fault))
                if early := self.ahead.pop(len(self.deliveries), None):
                    require(fact.replayed and early == text, "recorded-as-delivered", (early, text))
                self.deliveries.append(text)
            case events.AgentMessaged():
                self.messages[fact.task_id].append(fact.content)
                self._sent[fact.task_id].append(fact.content)
            case events.VerificationFailed() if self.state.tasks[fact.task_id].provider != "function":
                self.messages[fact.task_id].append(fact.follow_up)
            case events.TaskRetried():
                self._first_entries[fact.task_id] = fact.first_entry
                self.messages[fact.task_id] = self._sent[fact.task_id].copy()

    def deliver(self, index, text):
        """The script takes a reply. It must be on the disk, in this stream or in an earlier run's."""
        if index < len(self.deliveries):
            require(self.deliveries[index] == text, "recorded-replies-first", (self.deliveries[index], text))
            return
        durable = []
        for state in (self._others[id].state for id in self.launch.ancestors):
            for task in (task for task in state.tasks.values() if task.result and task.result.succeeded):
                durable += task.result, {"taskId": task.id, "name": task.name}
            durable += state.answers.values()
        value = msgspec.json.encode(msgspec.json.decode(text).get("value"))
        require(value in map(msgspec.json.encode, durable), "durable-before-reply", text)
        self.ahead[index] = text

    def conversation(self, task_id):
        """That of the task's latest child."""
        return self.lines[task_id][self._first_entries[task_id] :]

    def _follow_verdicts(self, fact):
        match fact:
            case events.QuestionAnswered():
                question = self.state.questions[fact.question_id]
                if question.tool == "shell" and question.task_id not in self.state.active:
                    self.unused_verdicts.setdefault(question.task_id, []).append(question.arguments)
            case events.AgentContinued() | events.AgentCompleted():
                self.unused_verdicts.pop(fact.task_id, None)
            case events.TaskRetried():
                self.verdicts_due.pop(fact.task_id, None)
            case events.AgentLost(task_id):
                asked = (each for each in self.state.questions.values() if each.task_id == task_id)
                waiting = [each.arguments for each in asked if each.tool == "shell"]
                self.verdicts_due[task_id] = [*self.unused_verdicts.get(task_id, ()), *waiting]
            case events.RunRecovered():
                self.verdicts_due = {task: [*calls] for task, calls in self.unused_verdicts.items()}


class Store:
    root = "root"
    checks_views = False
    """Whether every commit is also taken as the last before a kill, and its views checked. It is slow."""

    def __init__(self):
        self.streams = {}

    def stream(self, run_id):
        return self.streams.setdefault(run_id, Stream(run_id, self.streams))

    def commit(self, append):
        stream = self.stream(append.row.run_id)
        if append.launch:
            stream.launch = _stored(append.launch, Launch)
        for record in _stored(append.records, list[StoredEvent]):
            stream.add(record)
        for line in _stored(append.lines, list[IndexedEntry]):
            require(line.index == len(stream.lines[line.task_id]), "conversation-goes-on", line)
            stream.lines[line.task_id].append(line.entry)
        stream.row = _stored(append.row, Snapshot)
        differences = row_differences(stream.row, brief_snapshot(stream.state))
        require(not differences, "row-is-fold", differences)
        if self.checks_views:
            check_views(stream, [self.streams[id] for id in stream.launch.ancestors])

    def amend(self, run_id, change, now):
        self.write_without_actor(run_id, lambda state: amend(state, change, now), now)

    def write_without_actor(self, run_id, decide, now):
        """As the Journal does. `decide` takes the state, and gives the events that it has applied to it."""
        state = fold(self.records(run_id))
        if records := decide(state):
            own = Append(records, (), brief_snapshot(state), print)
            for append in (own, *ends_of_workflows(self, state, now)):
                self.commit(append)

    def runs(self):
        return [stream.row for stream in self.streams.values() if stream.row]

    def successor(self, run_id):
        return next((row.run_id for row in self.runs() if row.resumed_from_run_id == run_id), None)

    def find(self, run_id):
        return run_id

    def _stored_stream(self, run_id):
        if not (run_id in self.streams and self.streams[run_id].launch):
            raise BadInput("UNKNOWN_RUN", run_id)
        return self.streams[run_id]

    def launch(self, run_id):
        return self._stored_stream(run_id).launch

    def refuse_uncertain_workspace(self, run_id):
        """No simulated project moves."""

    def brief(self, run_id):
        return self._stored_stream(run_id).row

    def snapshot(self, run_id):
        return full_snapshot(self.state(run_id))

    def records(self, run_id, replay=False, long_texts=True):
        return iter(self._stored_stream(run_id).records)

    def state(self, run_id, long_texts=True):
        state = fold(self.records(run_id))
        if state.start.owner:
            lose_host(state)  # It is read only when it has no actor.
        Reader.catch_up_with_workflows(self, state)
        return state

    open_workflows_of = Reader.open_workflows_of

    def conversation(self, run_id, task_id):
        return self.streams[run_id].lines[task_id]
