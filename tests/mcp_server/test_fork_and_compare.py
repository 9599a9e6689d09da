"""A model forks a run with another prompt, and compares the two."""

from callboard import connect
from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import dialect

SCRIPT = dialect("""await agent('First', {label: 'first'})
for (const n of [1, 2, 3, 4, 5, 6, 7, 8]) await agent(`Old ${n}`, {label: `row-${n}`})
return 1""")


def test_a_fork_is_approved_and_compared_and_cannot_pass_the_servers_terms(open_session, tmp_path):
    with open_session(tmp_path, "--max-tokens", "500000") as mcp:
        # An idle server would let go of the root.
        mcp.run(source=dialect("return agent('hold forks')"), wait=False)
        first = mcp.run(source=SCRIPT)["runId"]
        fork = mcp.manage(
            "fork",
            first,
            before="row-7",
            source=SCRIPT.replace("Old ${n}", "${n < 8 ? 'Old' : 'New'} ${n}"),
            wait=True,
        )
        assert (fork["status"], fork["forkedFromRunId"]) == ("completed", first)
        assert "'New'" in mcp.shown[-1]
        found = mcp.manage("compare", first, other=fork["runId"])
        assert (found["same"], found["changed"], found["b"]["reused"], found["b"]["spend"]["requests"]) == (
            8,
            1,
            7,
            2,
        )
        assert [(row["name"], row["diff"]) for row in found["rows"]] == [
            ("row-8", "-Did: Old 8\n+Did: New 8")
        ]
        assert mcp.manage("compare", first, other="last", offset=1)["rows"] == []
        assert mcp.refusal(action="compare", target=first)[0] == "BAD_CALL"
        assert mcp.refusal(action="fork", target=first, before="nothing")[0] == "UNKNOWN_TASK"
        mcp.replies.append("decline")
        assert mcp.manage("fork", first, wait=True)["status"] == "denied"

        person = connect(tmp_path / ".callboard")
        for terms, code in ({"max_tokens": 10**9}, "BEYOND_MANDATE"), ({"max_tokens": 1}, "BUDGET_REACHED"):
            theirs = person.start(source=dialect("return agent('a')"), model=MODELS["openai"], **terms)
            theirs.wait(PATIENCE)
            assert mcp.refusal(action="fork", target=theirs.id)[0] == code
