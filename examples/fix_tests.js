// callboard run examples/fix_tests.js --permissions write --allow 'pytest *'
// callboard diff last     # read the fixes
// callboard merge last    # take those that passed, as uncommitted changes
//
// Finds the failing test files and fixes each in a git worktree of its own. An agent's word counts for
// nothing: the host runs the file's tests itself, and sends a failure back to the agent for repair.
// Worktrees start from HEAD, so commit first. For another way to run pytest, give
// --args '{"pytest": ["python", "-m", "pytest"]}' and the --allow to match.
export const meta = {
  name: 'fix-tests',
  description: 'Fix each failing test file in its own worktree, gated by pytest',
  phases: [{ title: 'Find' }, { title: 'Fix' }],
}

const pytest = [...(args?.pytest ?? ['pytest']), '-q']

phase('Find')
// In a worktree too, so that it sees what the agents will.
const survey = await check({
  argv: [...pytest, '--tb=no', '-rfE', '--continue-on-collection-errors'],
  worktree: 'survey',
  timeoutMs: 600_000,
})
if (survey.ok) return { fixed: [], unfixed: [] }

const files = [...new Set([...survey.stdout.matchAll(/^(?:FAILED|ERROR) (.+?\.py)(?=::| - |$)/gm)].map(m => m[1]))]
if (!files.length) {
  throw new Error(`pytest named no failing file (${survey.status}):\n${(survey.stdout + survey.stderr).slice(-2000)}`)
}

phase('Fix')
const answers = await parallel(
  files.map(file => () =>
    agent(
      `The tests in ${file} fail. Run \`${[...pytest, file].join(' ')}\` to see how, and fix the code that they ` +
        'test. Do not weaken, skip or delete a test. Change as little as you can, since others are fixing ' +
        'other files. Answer with one sentence on what was wrong.',
      {
        label: `fix ${file}`,
        isolation: 'worktree',
        verification: { requiresMutation: true, checks: [{ argv: [...pytest, file] }] },
      },
    ),
  ),
)

return {
  fixed: files.map((file, index) => ({ file, cause: answers[index] })).filter(each => each.cause !== null),
  unfixed: files.filter((_, index) => answers[index] === null),
}
