"""Mailboxes that keep their own order, and are otherwise served at random."""

from collections import deque


class Violation(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(holds, rule, detail):
    if not holds:
        raise Violation(rule, detail)


class Scheduler:
    def __init__(self, rng, trace):
        self.rng = rng
        self.trace = trace
        self.busy = []

    def mailbox(self, name, receive, speeds=(0.1, 1, 1, 5)):
        """Gives its address. A speed holds for the mailbox's life, so that some are starved for long."""
        letters = deque()
        box = (name, receive, letters, self.rng.choice(speeds))

        def tell(message):
            if not letters:
                self.busy.append(box)
            letters.append(message)

        return tell

    def later(self, address, message, speeds=(0.05, 0.5, 3)):
        self.mailbox("timer", address, speeds)(message)

    def step(self):
        busy = self.busy
        index = self.rng.choices(range(len(busy)), [box[3] for box in busy])[0] if busy[1:] else 0
        name, receive, letters, _ = busy[index]
        message = letters.popleft()
        if not letters:
            del busy[index]
        if self.trace and name != "timer":
            self.trace(f"{name} <- {message!r:.220}")
        receive(message)
