"""A run's results over MCP."""

from support.runs import dialect, finish


def test_results_come_in_pages_of_whole_rows(open_session, host, tmp_path):
    runtime = host({"echo": lambda task: task.prompt * 10_000})
    finish(
        runtime,
        dialect("for (let i = 0; i < 9; i++) await agent('' + i); await agent('x', {agentType: 'fail'})"),
    )
    runtime.close()
    with open_session(tmp_path) as session:
        first = session.manage("results")
        assert f"offset={len(first['rows'])} " in first["next"]
        rest = session.manage("results", offset=len(first["rows"]))
        assert [row["name"] for row in first["rows"] + rest["rows"]] == [*"012345678x"]
        assert ("cut" in first["rows"][0], "next" in rest) == (True, False)
        assert [row["name"] for row in session.manage("results", value="failed")["rows"]] == ["x"]
        assert session.refusal(action="results", value="wrong")[0] == "BAD_CALL"
