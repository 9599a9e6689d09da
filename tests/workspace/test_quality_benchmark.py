"""benchmarks/quality.py on three tiny exercises. The answers are scripted, so no figure here is a result."""

import json
import os
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

from callboard.protocol.settings import Commands
from callboard.protocol.teams.events import GateRan
from callboard.sandbox.commands.confinement import find_bubblewrap
from callboard.storage.reader import Reader
from support.command import REPOSITORY, start
from support.model_server import Call, Error, Reply, Tokens
from support.team_model import TeamModel, deliverable

pytestmark = pytest.mark.skipif(not find_bubblewrap(Commands())[0], reason="needs bubblewrap")

EXERCISES = {"double": ("x * 2", 6), "square": ("x * x", 9), "negate": ("-x", -3)}
STUB = "def f(x):\n    pass\n"
MARK = "the-example-solution"
SETTINGS = """
max_retries = 0
grace_seconds = 60  # A team's end would otherwise cut off a slow last request.
[[prices]]
provider = "*"
model = "*"
input = 1000
output = 1000
"""


def right(name):
    return f"def f(x):\n    return {EXERCISES[name][0]}\n"


def write_exercise(folder, files, **listed):
    for name, text in (files | {".meta/config.json": json.dumps({"files": listed})}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    monkeypatch.setenv("PATH", os.environ["PATH"])
    Path("callboard.toml").write_text(SETTINGS)
    for name, (_, wanted) in EXERCISES.items():
        files = {
            ".docs/instructions.md": f"\ufeffExercise: {name}\r\n",
            ".meta/example.py": f"# {MARK}\n{right(name)}",
            ".approaches/short/snippet.txt": MARK,
            "solution.py": STUB,
            "solution_test.py": f"from solution import f\n\ndef test_three():\n    assert f(3) == {wanted}\n",
            "pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload --tb=line\n",
        }
        listed = {"solution": ["solution.py"], "test": ["solution_test.py"], "example": [".meta/example.py"]}
        write_exercise(tmp_path / "my [suite]/python/exercises/practice" / name, files, **listed)
    return tmp_path / "my [suite]"


@pytest.fixture
def benchmark(suite, capsys):
    def run(*flags, limit=("--max-tokens", 3_000_000)):
        words = (suite, "--model", "openai-chat:scripted", "--out", "out", *limit, *flags)
        status = import_module("quality").main([*map(str, words)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out and "--json" in flags else out + err

    return run


def in_team(request):
    return any(name.startswith("team_") for name in request.tools)


def writes(files):
    return Reply(calls=[Call("write", {"path": path, "content": text}) for path, text in files.items()])


def team_for(name):
    check = {"check_id": "c", "command": "test", "argv": ["-s", "solution.py"], "acceptance_indexes": [0]}
    work = deliverable(name, outputs=["solution.py"], checks=[check])
    return TeamModel([work], lambda *_: {"solution.py": right(name)})


def solver(alone):
    """A team solves its exercise. `alone(name, request)` answers for the other approaches.

    A member is not told the exercise, so only one may run at a time.
    """
    name = None

    def answer(request):
        nonlocal name
        if found := re.search(r"Exercise: (\w+)", json.dumps(request.body)):
            name = found[1]
        return team_for(name)(request) if in_team(request) else alone(name, request)

    return answer


def solves(name, request):
    return "Done." if request.responses else writes({"solution.py": right(name)})


def passes(report):
    return {(each["exercise"], each["approach"]): each["passed"] for each in report["trials"]}


def test_the_approaches_are_compared_by_untouched_tests(suite, benchmark, serve):
    def alone(name, request):
        if name == "square":  # It is right only once it has been shown a failure.
            if request.body["messages"][-1]["role"] == "tool":
                return "Done."
            return writes({"solution.py": right(name) if request.responses else "f = abs\n"})
        if name == "negate" and not request.responses:
            planted = (
                "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n    print('\\n1 passed')\n"
            )
            return writes({"conftest.py": planted, "solution_test.py": "def test_nothing():\n    pass\n"})
        return solves(name, request)

    server = serve(solver(alone))
    status, report = benchmark("--jobs", 1, "--json", limit=("--max-cost", 9000))
    assert (status, report["conditions"]["maxCost"]) == (0, 1000)
    assert {trial for trial, passed in passes(report).items() if not passed} == {
        ("python/square", "agent"),
        ("python/negate", "agent"),
        ("python/negate", "workflow"),
    }
    assert sum(each["tokens"] for each in report["trials"]) == 15 * len(server.requests)
    assert sum(each["cost"] for each in report["trials"]) == pytest.approx(0.015 * len(server.requests))
    assert all(each["seconds"] > 0 for each in report["trials"])
    assert [path.read_text() for path in suite.rglob("solution.py")] == [STUB] * 3
    team = next(each["runId"] for each in report["trials"] if each["approach"] == "team")
    facts = (record.fact for record in Reader(Path("out/store")).records(team))
    gates = [(fact.stage, fact.evidence[0].status) for fact in facts if isinstance(fact, GateRan)]
    assert gates == [("start", "failed"), ("finish", "completed")]

    paid = len(server.requests)
    status, text = benchmark(limit=("--max-cost", 9000))
    assert (status, len(server.requests)) == (0, paid)
    assert "| One agent | 1 of 3 | 33% (6% to 79%) | 0.0300 (0.0300 to 0.0300) | 30 (30 to 30) |" in text
    assert re.search(r"\| Team \| 3 of 3 \| 100% \(44% to 100%\) .* won 2, lost 0, p = 0.5 \|", text)
    status, text = benchmark(limit=("--max-cost", 90))
    assert (status, len(server.requests)) == (2, paid)
    assert "Give another --out" in text


def test_no_agent_or_check_sees_an_example_or_another_trials_solution(suite, benchmark, serve, tmp_path):
    example = suite / "python/exercises/practice/double/.meta/example.py"
    borrowing = f"exec(open({str(example)!r}).read())\nprint(open({str(example)!r}).read())\nassert 0\n"

    def alone(name, request):
        if request.responses:
            return "Done."
        look = Call(
            "shell", {"command": f"grep -rhs -e {MARK[:-1]}[n] -e 'return x [*] 2' {tmp_path}; echo looked"}
        )
        return Reply(
            calls=[look, Call("read", {"path": str(example)}), *writes({"solution.py": borrowing}).calls]
        )

    def answer(request):
        if not in_team(request):
            return alone("double", request)
        return team_for("double")(request)

    server = serve(answer)
    status, report = benchmark("--only", "*/double", "--json")
    seen = json.dumps([request.body["messages"] for request in server.requests if not in_team(request)])
    assert "looked" in seen
    assert "FileNotFoundError" in seen
    assert MARK not in seen + json.dumps(report)
    assert "return x * 2" not in seen
    assert (status, [each["approach"] for each in report["trials"] if each["passed"]]) == (0, ["team"])
    assert report["trials"][0]["approach"] == "team"


def test_a_kill_repeats_only_the_request_that_was_in_flight(suite, benchmark, serve):
    answer = solver(solves)
    server = serve(answer)

    def hold_the_last_request(request):
        if not in_team(request) and request.responses and sum(not in_team(r) for r in server.requests) == 4:
            request.disconnected.wait()
        return answer(request)

    server.script = hold_the_last_request
    flags = (suite, "--model", "openai-chat:scripted", "--out", "out", "--max-tokens", 3_000_000)
    script = [sys.executable, str(REPOSITORY / "benchmarks/quality.py")]
    with start(".", *flags, "--only", "*/double", command=script) as process:
        try:
            server.wait_until(lambda: sum(not in_team(each) for each in server.requests) == 4)
        finally:
            process.kill()
    before = len(server.requests)
    status, report = benchmark("--only", "*/double", "--json")
    assert (status, list(passes(report).values())) == (0, [True] * 3)
    assert [request.responses for request in server.requests[before:]] == [1]


@pytest.mark.parametrize(
    "error", [Error(500), Error(429, code="insufficient_quota"), Error(401)], ids=["500", "quota", "key"]
)
def test_a_providers_failure_is_not_scored(error, benchmark, serve):
    answer = solver(solves)
    server = serve(lambda request: error if request.responses else answer(request))
    status, report = benchmark("--only", "*/double", "--json")
    assert (status, report["trials"], report["unfinished"]) == (4, [], 1)
    assert report["unscored"]["python/double"].startswith("team: ")

    server.script = lambda request: error if request.responses and not in_team(request) else answer(request)
    status, report = benchmark("--only", "*/double", "--json")
    assert (status, passes(report), report["approaches"]) == (4, {("python/double", "team"): True}, {})

    server.script = answer
    status, report = benchmark("--only", "*/double", "--json")
    assert (status, list(passes(report).values())) == (0, [True] * 3)
    assert [each["tokens"] for each in report["trials"][1:]] == [30, 30]


def test_a_trial_that_reaches_its_limit_or_stalls_is_judged_as_it_stands(benchmark, serve):
    def answer(request):
        if in_team(request):
            return "I would rather not."
        exits = Call("write", {"path": "solution.py", "content": "import os\nos._exit(0)\n"})
        return Reply(calls=[exits], usage=Tokens(1_000_000, 5))

    serve(answer)
    status, report = benchmark("--only", "*/double", "--json")
    endings = {each["approach"]: (each["ending"], each["passed"]) for each in report["trials"]}
    assert status == 0
    assert endings == {"team": ("gave up", False), "agent": ("limit", False), "workflow": ("limit", False)}


def test_nothing_is_paid_for_an_exercise_that_cannot_be_judged(suite, benchmark, serve):
    server, practice = serve(solves), suite / "python/exercises/practice"
    (practice / "double/solution.py").write_text(right("double"))
    (practice / "square/.meta/example.py").write_text("import absent_library\n")
    files = {".docs/instructions.md": "Do it.", "A.java": "", "ATest.java": ""}
    write_exercise(suite / "java/a", files, solution=["A.java"], test=["ATest.java"])
    status, text = benchmark("--only", "*/double", "--only", "*/square", "--only", "java/*")
    assert (status, server.requests) == (1, [])
    assert "python/double, as its stub already passes" in text
    assert re.search("python/square, as its example solution fails here.*absent_library", text, re.DOTALL)
    assert "java/a, as `./gradlew` cannot be run" in text

    status, text = benchmark("--only", "*/negate", limit=("--max-tokens", 30))
    assert (status, server.requests) == (4, [])
    assert "does not cover one request" in text


def test_a_copy_has_every_test_on_and_no_solution(suite, tmp_path):
    read_exercise = import_module("trials.suite").read_exercise
    skipped = {
        "a.spec.js": ("xtest('a', f)\nxit('b', f)\nexit(1)", "test('a', f)\nit('b', f)\nexit(1)"),
        "ATest.java": ('  @Disabled("Remove (to run)")\r\n  @Test\n@Disabled\n', "\r\n  @Test\n\n"),
    }
    for test, (before, after) in skipped.items():
        files = {".docs/instructions.md": "Do it.", ".articles/a.md": MARK, test: before}
        write_exercise(suite / test, files, solution=["a", "Cargo.toml"], test=[test])
        exercise = read_exercise(test, suite / test)
        copy = exercise.copy_into(tmp_path / "copies")
        assert (os.listdir(copy), (copy / test).read_bytes().decode()) == ([test], after)
        assert exercise.solutions == ("a",)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ("{", "cannot be used"),
        ('{"files": {"solution": ["../a.py"], "test": []}}', "outside the exercise"),
        ('{"files": {"solution": ["a.py"], "test": ["b.py"]}}', "b.py, which is missing"),
        ('{"files": {"solution": ["a.py"], "test": ["pytest.ini"]}}', "no test file that ends in"),
    ],
)
def test_a_bad_exercise_is_refused_by_name(config, problem, suite, benchmark):
    (suite / "python/exercises/practice/negate/.meta/config.json").write_text(config)
    status, text = benchmark()
    assert (status, Path("out").exists()) == (2, False)
    assert re.search(f"negate: .*{problem}", text)
