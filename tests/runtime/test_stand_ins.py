"""`callboard.testing`: a user's own tests of a workflow."""

import asyncio

import pytest

from callboard.testing import arun_workflow, run_workflow
from support.agents import echo
from support.runs import dialect


@pytest.mark.parametrize(
    ("outcome", "seen"),
    [
        (True, [True, 0, ""]),
        (False, [False, 1, ""]),
        (0, [True, 0, ""]),
        ((2, "1 failed"), [False, 2, "1 failed"]),
    ],
)
def test_a_check_has_the_outcome_that_the_stand_in_gives(outcome, seen):
    script = dialect("const c = await check({argv: ['no-such', '-q']}); return [c.ok, c.exitCode, c.stdout]")
    done = run_workflow(source=script, agent=echo, check=lambda argv: argv == ["no-such", "-q"] and outcome)
    assert done.result == seen


def test_a_tasks_verification_uses_the_stand_in_too():
    outcomes = iter([(1, "the bolt is loose"), True])
    script = dialect("return agent('Fix it', {verification: {checks: [{argv: ['make']}]}})")
    done = run_workflow(source=script, agent=echo, check=lambda argv: next(outcomes))
    assert "the bolt is loose" in done.result


def test_async_stand_ins_run_on_the_tests_loop():
    async def main():
        async def here(_):
            return asyncio.get_running_loop() is loop

        loop = asyncio.get_running_loop()
        script = dialect("""return [await agent('p'), (await check({argv: ['x']})).ok,
            await ask('Sure?', {schema: {type: 'boolean'}})]""")
        return await arun_workflow(source=script, agent=here, check=here, ask=here)

    assert asyncio.run(main()).result == ["true", True, True]


def test_what_goes_wrong_is_raised_in_the_test():
    asks, checks = dialect("return ask('Ship?')"), dialect("return check({argv: ['x']})")
    with pytest.raises(AssertionError, match="Ship"):
        run_workflow(source=asks, agent=echo)
    with pytest.raises(TimeoutError, match="has not ended"):
        run_workflow(source=asks, agent=echo, ask=lambda question: None, timeout=0.2)
    with pytest.raises(pytest.fail.Exception, match="unexpected"):
        run_workflow(source=checks, agent=echo, check=lambda argv: pytest.fail("unexpected"))
    with pytest.raises(TypeError, match="exit code"):
        run_workflow(source=checks, agent=echo, check=lambda argv: "fine")


def test_a_projects_settings_send_nothing_anywhere(tmp_path, serve):
    server = serve(lambda request: "paid")
    (tmp_path / "callboard.toml").write_text(
        f'model = "openai-chat:x"\nmax_cost = 1\nnotify = ["{server.env["OPENAI_BASE_URL"]}"]\n'
        '[acp.coder]\ncommand = ["no-such-program"]\n'
    )
    script = dialect("return [await agent('a', {model: 'opus'}), await agent('b', {agentType: 'coder'})]")
    assert run_workflow(source=script, agent=echo, workspace=tmp_path).result == ["a", "b"]
    assert (server.requests, [each.name for each in tmp_path.iterdir()]) == ([], ["callboard.toml"])
