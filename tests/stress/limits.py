"""The manual's limits, each passed by a little and by far. A case gives what its user is told."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import callboard
from support.capsules import capsule, shelve
from support.teams import Stage, Team, deliverable

from .jobs import command, ended, opened, script

MIB = 2**20
VAST = 8 * 2**30
"""Of a sparse file: four times the cap on memory."""
VALUE = (32 * MIB + 1, 160 * MIB)
DEPTH = (201, 100_000)
LIMITS = []


@dataclass
class Limit:
    case: object
    sizes: tuple
    says: str
    """A pattern for the refusal."""
    cpu: float
    mb: float


def limit(sizes, says, cpu=4, mb=200):
    def add(case):
        LIMITS.append(Limit(case, sizes, says, cpu, mb))
        return case

    return add


def sparse(name, size):
    with open(name, "wb") as file:
        file.truncate(size)
    return name


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def error_of(body, **more):
    """What the script catches, or else what ends its run."""
    run = ended(f"try {{ {body} }} catch (e) {{ return `${{e.code}} ${{e.message}}` }}", **more)
    return f"{run.status}: {run.error or str(run.result)[:1000]}"


def task_error(agent, options=""):
    body = f"""async function run(wf) {{
      return (await wf.wait((await wf.spawnAgent({{name: 'a', prompt: 'p', {options}}})).taskId)).error }}"""
    with opened(agent) as runtime:
        run = runtime.start(source=body).wait()
    return run.error or run.result


@limit((4 * MIB + 1, VAST), "exit 2.*limit of 4 MiB")
def script_file(size):
    return command("run", sparse("big.js", size))


@limit((4 * MIB + 1, 100 * MIB), "limit of 4 MiB", mb=300)
def script_text(size):
    return ended(" " * size)


@limit((4 * MIB + 1, VAST), "exit 2.*limit of 4 MiB")
def capsule_file(size):
    return command("run", sparse("big.workflow.json", size))


@limit((MIB + 1, VAST), "exit 2.*limit of 1 MiB")
def settings_file(size):
    sparse("callboard.toml", size)
    Path("a.js").write_text(script("return 1"))
    return command("run", "a.js")


@limit((32 * MIB + 1, VAST), "exit 2.*limit of 32 MiB")
def args_file(size):
    Path("a.js").write_text(script("return 1"))
    return command("run", "a.js", "--args", "@" + sparse("args.json", size))


@limit(VALUE, "VALUE_TOO_LARGE.*32 MiB", mb=300)
def args_size(size):
    return ended("return 1", "x" * size)


@limit((6, 60), "VALUE_TOO_LARGE.*32 MiB")
def args_that_share_parts(doublings):
    value = "x" * (MIB // 2)
    for _ in range(doublings):
        value = [value, value]
    return ended("return 1", value)


@limit((17_000_000, 10**9), "VALUE_TOO_LARGE.*32 MiB", cpu=8, mb=400)
def args_of_small_items(count):
    return ended("return 1", [[0] * 10_000] * (count // 10_000))


@limit(DEPTH, "VALUE_TOO_DEEP.*200")
def args_depth(depth):
    return ended("return 1", nested(depth))


@limit(DEPTH, "exit 2.*200 levels")
def args_file_depth(depth):
    Path("a.js").write_text(script("return 1"))
    Path("args.json").write_text("[" * depth + "]" * depth)
    return command("run", "a.js", "--args", "@args.json")


@limit((32 * MIB + 1, 100 * MIB), "32 MiB", mb=400)
def call_size(size):
    return error_of(f"await agent('x'.repeat({size}))")


@limit(DEPTH, "200")
def call_depth(depth):
    return error_of(f"let v = []; for (let i = 1; i < {depth}; i++) v = [v]; await workflow('other', v)")


@limit((32 * MIB + 1, 100 * MIB), "failed.*32 MiB", mb=400)
def result_size(size):
    return error_of(f"return 'x'.repeat({size})")


@limit((6, 60), "failed.*32 MiB", mb=400)
def result_that_shares_parts(doublings):
    return error_of(f"let v = 'x'.repeat(2**19); for (let i = 0; i < {doublings}; i++) v = [v, v]; return v")


@limit(DEPTH, "failed.*200")
def result_depth(depth):
    return error_of(f"let v = []; for (let i = 1; i < {depth}; i++) v = [v]; return v")


@limit(VALUE, "32 MiB", mb=300)
def answer_size(size):
    return task_error(lambda task: "x" * size)


@limit(DEPTH, "200 levels")
def answer_depth(depth):
    return task_error(lambda task: "[" * depth + "]" * depth, "outputSchema: {type: 'array'}")


@limit((8 * MIB + 1, VAST), "FILE_TOO_LARGE.*8 MiB")
def read_file(size):
    return error_of(f"await readFile('{sparse('big.txt', size)}')")


@limit((8 * MIB + 1, VAST), "FILE_TOO_LARGE.*8 MiB")
def read_tool(size):
    path = sparse("big.txt", size)
    return error_of("return await agent('p')", agent=lambda task: str(task.call_tool("read", path=path)))


@limit((8 * MIB + 1, 100 * MIB), "limit of (8|32) MiB", mb=400)
def write_tool(size):
    def agent(task):
        return str(task.call_tool("write", path="big.txt", content="x" * size))

    return error_of("return await agent('p')", agent=agent, permissions="write")


@limit((MIB + 1, 50 * MIB), "413.*BODY_TOO_LARGE", mb=300)
def workbench_body(size):
    from starlette.testclient import TestClient

    with opened() as runtime:
        runtime.start(source=script("return 1")).wait()
        app = callboard.Workbench(runtime)
        client = TestClient(app, "http://localhost", headers={"authorization": f"Bearer {app.token}"})
        response = client.post("/runs/last/stop", content=b" " * size)
        return response.status_code, response.text


@limit((4 * MIB + 1, 100 * MIB), "limit of 4 MiB", mb=400)
def script_over_the_socket(size):
    with opened() as runtime:
        return callboard.connect(runtime.root).start(source=script(" " * size))


@limit((60,), " 5 s", cpu=9)
def schema_time(length):
    schema = "outputSchema: {type: 'string', pattern: '^(a+)+$'}"
    return task_error(lambda task: json.dumps("a" * length + "!"), schema)


@limit((60,), " 10 s", cpu=14)
def search_time(length):
    Path("a.txt").write_text("a" * length + "!")
    return error_of("return await agent('p')", agent=lambda t: str(t.call_tool("search", pattern="^(a+)+$")))


@limit((10**15,), "failed.* 5 s", cpu=9)
def script_time(turns):
    return error_of(f"for (let i = 0; i < {turns}; i++);")


@limit((257, 100_000), "memory|256 MB", mb=400)
def script_memory(mb):
    return ended(
        f"const all = []; for (let i = 0; i < {mb}; i++) all.push(new Uint8Array(2**20).fill(1))"
    ).error


# Each of the 10,000 calls is a commit.
@limit((10**9,), "failed.*10,?000 calls", cpu=30)
def idle_calls(count):
    return error_of(f"for (let i = 0; i < {count}; i++) await readFile('none').catch(() => {{}})")


@limit((1001, 20_000), "max.agents", cpu=8)
def tasks_a_run(count):
    return error_of(
        f"await parallel(Array.from({{length: {count}}}, () => () => agent('p')))", max_agents=1000
    )


@limit((1001, 10_000), "exit 0.*first 1,000 files", cpu=8)
def catalog_listing(count):
    for number in range(count):
        shelve(Path(".callboard"), capsule(f"w{number}"))
    return command("list")


@limit((100_001, 130_000), "exit 2.*100,000 characters")
def authoring_request(size):
    return command("create", "x" * size, "--model", "rehearsal")


@limit((200_001, 100 * MIB), "VALUE_TOO_LARGE.*200,000", mb=300)
def team_goal(size):
    with opened() as runtime:
        return runtime.start_team("x" * size)


@limit((200_001, VAST), "exit 2.*(goal|limit)")
def team_goal_file(size):
    return command("team", "run", "@" + sparse("goal.txt", size), "--model", "rehearsal")


def refused_plan(works):
    with opened(stage := Stage(), permissions="shell") as runtime:
        team = Team(runtime, stage, runtime.start_team("Make files."))
        team.hire()
        return team["ann"].call("plan_submit", **team["ann"].planning(*works))


@limit((61, 10_000), "'ok': False.*60")
def works_a_plan(count):
    return refused_plan(f"w{number}" for number in range(count))


@limit((21, 10_000), "'ok': False.*20")
def checks_a_work(count):
    work = deliverable("w")
    return refused_plan(
        [work | {"checks": [work["checks"][0] | {"check_id": f"c{n}"} for n in range(count)]}]
    )


@limit((86_400_001, 10**15), "at most 86,?400,?000")
def check_timeout(ms):
    return error_of(f"await check({{argv: ['true'], timeoutMs: {ms}}})", permissions="shell")


def review_of(count, text):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    for number in range(count):
        Path(f"f{number}.py").write_text(f"{number}\n{text}")
    return command("review", "--model", "rehearsal")


@limit((2001, 20_000), "exit 2.*limit is 2,000", cpu=8)
def review_files(count):
    return review_of(count, "")


@limit((9, 120, 140), "exit 2.*(limit is 4|more than 64) MiB", cpu=8)
def review_bytes(halves_of_a_mib):
    return review_of(halves_of_a_mib, ("x" * 63 + "\n") * 8192)


@limit((310_000, 1_000_000), "exit 2.*300 packets", cpu=8)
def review_packets(pairs_of_lines):
    return review_of(20, "\n" * (pairs_of_lines // 10))
