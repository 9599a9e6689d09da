"""The checks of a run and its descendants that can be made from their streams alone."""

from collections import Counter, defaultdict

import msgspec

from callboard.protocol import events
from callboard.protocol.script_events import ScriptEvent
from callboard.protocol.views.audit import audit

from .programs import TAINT, TWINS
from .scheduler import require

_MEANT = ("It broke.", "threw")


def check_family(streams):
    """`streams` are those of a run and of the runs linked to it, oldest first."""
    for stream in streams:
        for breach in audit(stream.run_id, stream.records):
            require(False, breach.invariant, breach)
        notes = [record.fact for record in stream.records if isinstance(record.fact, ScriptEvent)]
        require(len(set(notes)) == len(notes), "notes-once", notes)
        state = stream.state
        meant = state.status != "failed" or state.limit_reached or state.error.endswith(_MEANT)
        require(meant, "no-false-failure", state.error)
    for stream in streams[:-1]:
        left = [task.id for task in stream.state.tasks.values() if task.child_id]
        require(not left and not stream.state.questions, "ancestors-are-closed", stream.run_id)
    _check_hits(streams)
    _check_nothing_is_paid_twice(streams)
    _check_only_failures_run(streams)


def _work(stream):
    """Each task that had a child and each `ask`: its id, site, words, and whether it came to good."""
    state, seen = stream.state, set()
    withdrawn = {r.fact.question_id for r in stream.records if isinstance(r.fact, events.QuestionWithdrawn)}
    for record in stream.records:
        match fact := record.fact:
            case events.AgentStarted() if fact.task_id not in seen:
                seen.add(fact.task_id)
                result = state.tasks[fact.task_id].result
                yield fact.task_id, fact.name, fact.prompt, bool(result and result.succeeded)
            case events.QuestionAsked(kind="ask") if fact.question_id not in withdrawn:
                yield fact.question_id, fact.text.split()[0], fact.text, fact.question_id in state.answers


def _check_hits(streams):
    results, highest, unfinished = {}, 0, set()
    batched = set()
    for stream in streams:
        redo = stream.launch.redo
        for task in stream.state.tasks.values():
            text = msgspec.json.encode(task.result)
            if task.hit:
                require(task.result.succeeded, "failures-run-again", task.id)
                require(results.get(task.id) == text, "hits-are-identical", task.id)
                require(task.id not in redo and task.name not in redo, "redo-runs-again", task.id)
            else:
                # One that goes on with an ancestor's conversation keeps its id.
                require(_number(task.id) > highest or task.id in unfinished, "new-ids-lie-above", task.id)
                if result := task.result:
                    unfinished.discard(task.id)
                    if result.resumable or (result.status, stream.state.status) == ("stopped", "failed"):
                        unfinished.add(task.id)
                if task.next_entry is not None:
                    batched.add(task.id)
                if task.id in batched and (not result or result.status == "stopped"):
                    unfinished.add(task.id)  # What a batch answered is paid for.
                results[task.id] = text
        highest = max([highest, *map(_number, stream.state.tasks)])


def _number(task_id):
    return int(task_id.removeprefix("task-"))


def _check_nothing_is_paid_twice(streams):
    paid, sites = defaultdict(set), {}
    for stream in streams:
        work, redo = list(_work(stream)), set(stream.launch.redo)
        sites |= {words: site for _, site, words, _ in work}
        for words, site in sites.items():
            paid[words] = set() if site in redo else paid[words] - redo
        again = Counter(words for _, site, words, _ in work if site.startswith("twin"))
        for words, times in again.items():
            require(times + len(paid[words]) <= TWINS, "paid-once", (stream.run_id, words, paid[words]))
        for id, _, words, good in work:
            require(words in again or not paid[words], "paid-once", (stream.run_id, id, words))
            if good:
                paid[words].add(id)


def _check_only_failures_run(streams):
    """While nothing is edited, a site that succeeded on sound input runs again only on new input."""
    sound = {}
    for stream in streams:
        if stream.launch.redo or stream.launch.source != streams[0].launch.source:
            return
        work = [each for each in _work(stream) if TAINT not in each[2] and not each[1].startswith("twin")]
        for _, site, words, _ in work:
            new_input = f"{stream.run_id}/" in words
            require(new_input or site not in sound, "only-failures-run", (words, sound.get(site)))
        sound |= {site: words for _, site, words, good in work if good}
