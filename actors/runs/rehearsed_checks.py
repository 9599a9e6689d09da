"""What a script's `check` gives in a rehearsal, where no command runs."""

from ...protocol.base import Json
from ...protocol.evidence import Check, CheckOutcome

PLACEHOLDER = "rehearsal_file"
"""The stem of each file that a rehearsed check names."""

# Scripts often keep only the files of their own language.
_LISTING = "".join(f"src/{PLACEHOLDER}.{kind}\n" for kind in ("py", "js", "ts", "go", "rs", "java", "md"))
_FAILURE = f"FAILED tests/test_{PLACEHOLDER}.py::test_one\n"


class RehearsedChecks:
    def __init__(self, outcome: CheckOutcome) -> None:
        self._outcome: CheckOutcome = outcome
        self._seen: dict[tuple[str, ...], None] = {}

    def result(self, check: Check) -> dict[str, Json]:
        is_new = check.argv not in self._seen
        self._seen[check.argv] = None
        match self._outcome:
            case "silent" | "prints":
                ok = True
            case "fails-once":
                ok = not is_new
            case "fails-later":
                ok = check.argv == next(iter(self._seen))
            case "fails":
                ok = False
        return {
            "ok": ok,
            "status": "completed" if ok else "failed",
            "exitCode": 0 if ok else 1,
            "stdout": "" if self._outcome == "silent" else _LISTING if ok else _FAILURE,
            "stderr": "" if ok else "[rehearsal] The check failed.\n",
            "evidenceId": "rehearsal",
        }
