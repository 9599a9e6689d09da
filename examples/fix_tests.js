// callboard run examples/fix_tests.js --permissions write --allow 'pytest *'    # or --allow 'npm test *'
// callboard diff last     # read the fixes
// callboard merge last    # take those that passed, as uncommitted changes
//
// Finds the failing test files and fixes each in a git worktree of its own. An agent's word counts for
// nothing: the host runs the file's tests itself, and sends a failure back to the agent for repair.
// Worktrees start from HEAD, so commit first. For another way to run pytest, give
// --args '{"pytest": ["python", "-m", "pytest"]}' and the --allow to match. A JavaScript project is tested with
// `npm test`, and any other with --args '{"test": ["cargo", "test"]}'; one agent then fixes the whole suite.
export const meta = {
  name: 'fix-tests',
  description: 'Fix each failing test file in its own worktree, gated by its tests',
  phases: [{ title: 'Find' }, { title: 'Fix' }],
}

const has = path => readFile(path).then(() => true, () => false)
const javascript = async () => (await has('package.json')) && !(await has('pyproject.toml')) && !(await has('setup.py'))
const suite = args?.test ?? (!args?.pytest && (await javascript()) ? ['npm', 'test'] : null)
const pytest = [...(args?.pytest ?? ['pytest']), '-q']

phase('Find')
// In a worktree too, so that it sees what the agents will.
const survey = await check({
  argv: suite ?? [...pytest, '--tb=no', '-rfE', '--continue-on-collection-errors'],
  worktree: 'survey',
  timeoutMs: 600_000,
})
if (survey.ok) return { fixed: [], unfixed: [] }

const named = [...survey.stdout.matchAll(/^(?:FAILED|ERROR) (.+?\.py)(?=::| - |$)/gm)].map(match => match[1])
const files = suite ? ['the project'] : [...new Set(named)]
if (survey.status !== 'failed' || !files.length) {
  throw new Error(`The tests named no failure (${survey.status}):\n${(survey.stdout + survey.stderr).slice(-2000)}`)
}

phase('Fix')
const answers = await parallel(
  files.map(file => () => {
    const argv = suite ?? [...pytest, file]
    return agent(
      `The tests in ${file} fail. Run \`${argv.join(' ')}\` to see how, and fix the code that they ` +
        'test. Do not weaken, skip or delete a test. Change as little as you can, since others are fixing ' +
        'other files. Answer with one sentence on what was wrong.',
      {
        label: `fix ${file}`,
        isolation: 'worktree',
        verification: { requiresMutation: true, checks: [{ argv, timeoutMs: 600_000 }] },
      },
    )
  }),
)

return {
  fixed: files.map((file, index) => ({ file, cause: answers[index] })).filter(each => each.cause !== null),
  unfixed: files.filter((_, index) => answers[index] === null),
}
