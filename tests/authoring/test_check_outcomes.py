"""A draft is rehearsed with each way in which its checks can end."""

import pytest
from msgspec import UNSET

from callboard.actors.runs.admission import Admission
from callboard.host.drafting.rehearse import smoke
from callboard.protocol.capsule import Capsule, read_wrapper
from callboard.protocol.errors import BadInput
from callboard.protocol.settings import Settings

DIFF = """const diff = await check({argv: ['git', 'diff', '--name-only']})
if (!diff.ok) throw new Error('No diff.')
const files = diff.stdout.split('\\n').filter(Boolean)
"""
FIX = """for (let i = 0; i < 3; i++) {
  const tests = await check({argv: ['pytest']})
  if (tests.ok) return 'green'
  await agent(`Fix: ${tests.stdout}`)
}
"""


@pytest.fixture
def rehearse(tmp_path, draft):
    def go(body):
        wrapper = read_wrapper({"manifest": draft(maxAgents=4)["manifest"]}, "")
        capsule = Capsule.of(wrapper, "export const meta = { name: 'count-words' }\n" + body)
        return smoke(capsule, UNSET, tmp_path / "root", tmp_path, Settings())

    return go


@pytest.mark.parametrize(
    ("body", "agents", "allow", "warnings"),
    [
        (
            DIFF + "return parallel(files.filter(f => f.endsWith('.py')).map(f => () => agent(f)))",
            1,
            "git",
            0,
        ),
        (DIFF + "return parallel(files.map(f => () => agent(f)))", 4, "git", 2),
        (DIFF + "return agent(JSON.parse(diff.stdout).title)", 0, "git", 2),
        (FIX + "throw new Error('Still red.')", 3, "pytest", 0),
        (FIX + "throw new RangeError('Out of rounds.')", 3, "pytest", 0),
        (FIX + "const error = new Error('A TypeError is left.')\nthrow error", 3, "pytest", 0),
    ],
)
def test_a_correct_draft_passes(rehearse, body, agents, allow, warnings):
    tried = rehearse(body)
    assert (tried.agents, tried.allow, len(tried.warnings)) == (agents, (f"{allow} *",), warnings)


def test_a_draft_that_throws_before_its_agents_get_their_slots_is_judged_the_same(rehearse, monkeypatch):
    monkeypatch.setattr(Admission, "advance", lambda _: [])
    tried = rehearse(DIFF + "return parallel(files.map(f => () => agent(f)))")
    assert (tried.agents, "can use up its maxAgents" in tried.warnings[-1]) == (4, True)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (DIFF + "return parallel(files.map(f => () => agent(fiel)))", "print files' names.*fiel"),
        (FIX + "throw new Error(`Still red: ${tests.stdout}`)", "always fail.*tests"),
        (FIX + "throw new Error(await agent(7))", "always fail.*BAD_CALL"),
        (DIFF + FIX + "return sumary", "others that fail.*sumary"),
        ("await check({argv: ['x']})\nreturn args.more ? await agent('x') : 'none'", "started no agent"),
    ],
)
def test_a_bug_behind_any_outcome_is_found(rehearse, body, problem):
    with pytest.raises(BadInput, match=problem) as raised:
        rehearse(body)
    assert raised.value.code == "REHEARSAL_FAILED"
