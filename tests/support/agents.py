"""Function agents for tests."""

import threading

PATIENCE = 60


def echo(task):
    return task.prompt


def fail(task):
    raise ValueError(f"no luck with {task.prompt}")


class Gate:
    """An agent that holds each task, by its prompt, until the test lets it through or it is cancelled."""

    def __init__(self):
        self.entered = []
        self.inside = {}
        self.peak = 0
        self._allowed = set()
        self._all = False
        self._changed = threading.Condition()

    def __call__(self, task):
        with self._changed:
            self.entered.append(task.prompt)
            self.inside[task.run_id, task.id] = task
            self.peak = max(self.peak, len(self.inside))
            self._changed.notify_all()
            # `cancelled` is an event of its own, which cannot wake this condition.
            while not (self._all or task.prompt in self._allowed or task.cancelled.is_set()):
                self._changed.wait(0.02)
            del self.inside[task.run_id, task.id]
            self._changed.notify_all()
        return task.prompt

    def release(self, *prompts):
        with self._changed:
            self._allowed.update(prompts)
            self._changed.notify_all()

    def open(self):
        with self._changed:
            self._all = True
            self._changed.notify_all()

    def wait_until(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, PATIENCE), f"entered: {self.entered}"

    def wait_for(self, count):
        """Wait until this many tasks have entered in all."""
        self.wait_until(lambda: len(self.entered) >= count)
