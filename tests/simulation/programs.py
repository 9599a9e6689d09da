"""Random scripts. Each is a tree of generators that yield a call, a note, or strands to run side by side.

A prompt spells out the results that it depends on, a result names the run that made it, and whatever
follows from a failure or from timing holds TAINT. So the checks need not ask the memo what may run again.
"""

import random
from itertools import count

from callboard.protocol.script_events import Logged, PhaseCompleted, PhaseStarted
from callboard.protocol.scripts import Fault

TAINT = "!"
NEEDS_APPROVAL = "deploy"
"""The program of a check that no `allow` pattern covers."""
TWINS = 3
"""How many identical calls a site whose name begins with `twin` makes."""
SHAPES, RACING_ASKS, WIDE, TIMED_ASKS = 50, 11, 12, 13
"""A seed's remainder by `SHAPES` can pick a shape of program that chance alone would seldom give."""


class Thrown(Exception):
    pass


class Program:
    def __init__(self, text):
        """`text` is a seed, then a number for each edit, which rewords some of the sites.

        If it begins with "isolated", most tasks have worktrees of their own, and with "owned" none has.
        """
        self._isolated = text.startswith("isolated")
        self._owned = text.startswith("owned")
        seed, *self._edits = map(int, text.removeprefix("isolated").removeprefix("owned").split())
        self._rng = random.Random(seed)
        self._sites = count(1)
        self._brittle = self._rng.random() < 0.2
        """It throws on a failed task, which leaves its other tasks running."""
        self._options_rate = self._rng.choice([0, 0.2, 0.7])
        self._timed = seed % SHAPES == TIMED_ASKS
        if seed % SHAPES in (RACING_ASKS, TIMED_ASKS):
            self._options_rate, self.main = 0, self._race(0, only_asks=True)
        elif seed % SHAPES == WIDE:
            self._options_rate, self.main = 0, _side_by_side([self._agent() for _ in range(12)])
        else:
            self.main = self._chain(2)

    def _site(self, kind):
        number = next(self._sites)
        return f"{kind}-{number}", f"{kind}-{number} v{sum(number % 5 == edit for edit in self._edits)}"

    def _node(self, depth):
        leaves = [self._agent, self._agent, self._retry, self._twins, self._spawn, self._ask, self._aside]
        trees = [self._chain, self._parallel, self._pipeline, self._race, self._race, self._phase]
        if depth > 0 and self._rng.random() < 0.5:
            return self._rng.choice(trees)(depth - 1)
        return self._rng.choice(leaves)()

    def _several(self, make):
        return [make() for _ in range(self._rng.randint(2, 3))]

    def _task(self, kind):
        name, words = self._site(kind)
        options = self._rng.choice([{"agentType": "function"}, {}])
        if self._isolated and self._rng.random() < 0.7:
            options = {"isolation": "worktree"}
        if self._rng.random() < self._options_rate:
            options |= self._options()
        return lambda given: {"name": name, "prompt": f"{words} <{given}>", **options}

    def _options(self):
        choice = self._rng.choice
        rules = {
            "enforcement": choice(["hard", "hard", "warn"]),
            "requiresMutation": choice([True, False]),
            "checks": [
                {"argv": [each]} for each in self._rng.sample(["make", NEEDS_APPROVAL], choice([0, 1, 2]))
            ],
        }
        return (
            choice([{}, {"outputSchema": {"type": "object"}}])
            | choice([{}, {"verification": rules}])
            | choice([{}] if self._owned else [{}, {}, {"isolation": "worktree"}, {"worktree": "shared"}])
            | choice([{}, {}, {"retries": 2}])
            | choice([{}, {}, {}, {"timeoutMs": 20}])
        )

    def _agent(self, kind="agent"):
        task = self._task(kind)

        def run(given):
            result = _text((yield "runAgent", task(given)))
            if result == TAINT and self._brittle and kind == "agent":
                raise Thrown("a stage")
            return result

        return run

    def _retry(self):
        attempt = self._agent("retry")

        def run(given):
            for _ in range(3):
                if (result := (yield from attempt(given))) != TAINT:
                    break
            return result

        return run

    def _ask(self, kind="ask"):
        _, words = self._site(kind)
        options = {}
        if self._timed:
            options = {"timeoutMs": self._rng.choice([1, 20, 80])} | self._rng.choice(
                [{}, {"default": TAINT}]
            )

        def run(given):
            answer = yield "ask", {"question": f"{words} <{given}>", **options}
            return TAINT if isinstance(answer, Fault) else answer

        return run

    def _twins(self):
        one = self._rng.choice([self._agent, self._agent, self._ask])("twin")
        together = self._rng.random() < 0.5

        def run(given):
            if together:
                return "+".join((yield [one(given) for _ in range(TWINS)]))
            results = []
            for _ in range(TWINS):
                results.append((yield from one(given)))
            return "+".join(results)

        return run

    def _spawn(self):
        task = self._task("spawn")
        acts = self._rng.choices(["send", "snapshot", "stop", "wait"], k=self._rng.randint(0, 3))
        forget = self._rng.random() < 0.2

        def run(given):
            if isinstance(started := (yield "spawnAgent", task(given)), Fault):
                raise Thrown("a spawn")
            handle = {"taskId": started["taskId"]}
            extras = {"send": {"content": "more"}, "stop": {"reason": "enough"}, "wait": {"timeoutMs": 5}}
            seen = ""
            for act in acts:
                reply = yield act, handle | extras.get(act, {})
                if act == "snapshot":
                    seen = TAINT + reply["status"]
            return given if forget else _text((yield "wait", handle)) + seen

        return run

    def _aside(self):
        name, _ = self._site("log")
        reads, throws = self._rng.random() < 0.5, self._rng.random() < 0.2

        def run(given):
            yield Logged(name)
            if reads:
                yield "readFile", {"path": name}
            if throws and given == TAINT:
                raise Thrown(name)
            return given

        return run

    def _chain(self, depth):
        steps = self._several(lambda: self._node(depth))

        def run(given):
            for step in steps:
                given = yield from step(given)
            return given

        return run

    def _parallel(self, depth):
        return _side_by_side(self._several(lambda: self._node(depth)))

    def _pipeline(self, _):
        return _side_by_side(self._several(lambda: self._chain(0)))

    def _race(self, _, only_asks=False):
        """Each second stage is told the order in which the first stages have ended so far."""
        only_asks = only_asks or self._rng.random() < 0.3
        firsts = [self._ask] if only_asks else [self._agent, self._retry, self._ask]
        lanes = self._several(lambda: (self._rng.choice(firsts)(), self._agent()))

        def run(given):
            arrived = []

            def lane(first, second):
                arrived.append((yield from first(given)))
                arrived.append(result := (yield from second(",".join(arrived))))
                return result

            return "+".join((yield [lane(*each) for each in lanes]))

        return run

    def _phase(self, depth):
        name, _ = self._site("phase")
        body = self._node(depth)

        def run(given):
            yield PhaseStarted(name)
            result = yield from body(given)
            yield PhaseCompleted(name)
            return result

        return run


def _side_by_side(lanes):
    def run(given):
        return "+".join((yield [lane(given) for lane in lanes]))

    return run


def _text(result):
    failed = isinstance(result, Fault) or result["status"] in ("failed", "stopped")
    return TAINT if failed else result["finalText"]
