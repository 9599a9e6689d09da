"""A story in which every model request goes in a batch."""

from collections import Counter

from msgspec.structs import replace

from callboard.actors.core import effects as e
from callboard.actors.runs import effects as r
from callboard.actors.runs.batches.effects import BatchIoRequest, CreateBatch, PollBatch
from callboard.actors.runs.children import with_conversation
from callboard.protocol import events
from callboard.protocol import messages as m
from callboard.protocol import turns as t
from callboard.protocol.tasks import Amount

from ..agents import WorkflowTurn
from ..child import Child
from ..history import check_family
from ..host import Host, Run
from ..programs import TAINT
from ..scheduler import require
from ..world import World
from .provider import Provider


class BatchedTurn(WorkflowTurn):
    def _work(self):
        turn, child = self._turn, self._child
        if not child.converses:
            return (yield from super()._work())
        yield self._take_time()
        last = turn.history[-1] if turn.history else None
        answered = last and last.collected and not int(bytes(last.message)) % 2
        if answered and not self._steers:
            # The same answer always has the same fate, since a later Child goes over it again.
            if int(bytes(last.message)) % 10 == 0:
                return self._failure()
            return t.Answered(f"{turn.run_id}/{turn.task_id}" + TAINT * (TAINT in child.task.prompt))
        if last and last.collected and not answered:
            self._report(t.MayHaveWritten())
        if self._steers or (last and last.collected):
            steers, self._steers = len(self._steers), []
            yield self._say(self._words(), steers)
        if turn.unanswered and turn.unanswered.times > 2:
            return self._failure()
        state = child.stream.state
        said = [bytes(each.message) for each in child.stream.conversation(turn.task_id) if not each.repair]
        retried = state.tasks[turn.task_id].last_child_id if turn.setup.retries else ""
        path = f"{child.stream.launch.script_run_id} {turn.task_id} {retried} {turn.repair} {said}"
        share, most, input = self._rng.choice([0.01, 0.4]), Amount(6, 0.5), Amount(3, 0.25)
        request = t.BatchRequest("test:model", "", path, share, most, input, ("system",), most, turn.repair)
        return t.Deferred(request)


class BatchedChild(Child):
    def _new_turn(self, turn):
        self._check_history(turn)
        return BatchedTurn(self, turn, first=self.working is None)

    def _passes(self, chance):
        """An answer that is being repaired does not come to fit its schema meanwhile."""
        if self._assignment.repairing and not self._repaired and not self._proofs:
            chance = 0
        return super()._passes(chance)


class BatchedRun(Run):
    def carry_out(self, effect):
        host = self._host
        match effect:
            case r.ReloadChild(assignment, first):
                stored = self.stream.lines[assignment.turn.task_id][first:]
                self._start_child(with_conversation(assignment, stored))
            case e.StartIo(call, request) if isinstance(request, BatchIoRequest):
                # A host can be lost before the provider has the call, and before it has the answer.
                def serve(_):
                    if not self._over:
                        answer = m.IoDone(call, host.world.provider.serve(request, host.troubled))
                        host.scheduler.later(self.tell, answer)

                if batch := getattr(request, "batch", None):
                    require(batch.token in self.stream.state.batches, "intent-comes-first", batch)
                host.scheduler.later(serve, None)
                if isinstance(request, CreateBatch | PollBatch) and host.troubled:
                    self._maybe_strike()
            case _:
                super().carry_out(effect)

    def _maybe_strike(self):
        """Chance alone would seldom strike while a batch is open."""
        host, chance = self._host, self._host.rng.random()
        if chance < 0.15:
            host.scheduler.later(lambda _: self._over or self.ask(m.Stop, "By hand."), None)
        elif chance < 0.3:
            host.commits_left = host.rng.randrange(1, 6) / 2

    def _child(self, assignment):
        state = self.stream.state
        require(assignment.turn.task_id not in state.batch_of, "one-request-at-a-time", assignment.turn)
        return BatchedChild(self._host, assignment, self.tell)


class BatchedHost(Host):
    def start(self, opening):
        self.runs[opening.launch.run_id] = BatchedRun(self, opening)


class BatchWorld(World):
    host_kind = BatchedHost
    span = 3

    def __init__(self, seed, trace=None):
        super().__init__(seed, trace)
        self.provider = Provider(self.rng)

    def _new_launch(self):
        launch = super()._new_launch()
        return replace(launch, options=replace(launch.options, batch=True))

    def _check(self, family):
        check_family(family)
        facts = [record.fact for stream in family for record in stream.records]
        counted = Counter(
            (f.batch, f.task_id) for f in facts if isinstance(f, events.ModelResponded) and f.batch
        )
        require(set(counted.values()) <= {1}, "billed-once", counted)
        state = family[-1].state
        for token in {fact.token for fact in facts if isinstance(fact, events.BatchPlanned)}:
            if (held := self.provider.batches.get(token)) and token not in state.batches:
                billed = {id for id, result in held.results.items() if isinstance(result, t.Said)}
                require(held.results, "no-batch-is-lost", token)
                require(billed == {id for of, id in counted if of == token}, "all-billed-is-counted", token)
