/*
 * A script in the style of those that people publish. It uses each feature that they commonly do.
 */
export const meta = {
  name: 'review-modules',
  whenToUse: "Before a release; it's thorough",
  phases: [
    { title: 'Find', detail: 'one agent per module', model: 'haiku' },
    { title: 'Judge' },
    { title: 'Never reached' },
  ],
}

const input = typeof args === 'string' ? JSON.parse(args) : args ?? {}
const modules = [...new Set(input?.modules ?? [])]
const home = typeof process !== 'undefined' ? process.env.HOME : 'nowhere'
const pause = ms => (typeof setTimeout === 'function' ? new Promise(done => setTimeout(done, ms)) : Promise.resolve())
const site = new URL('../api/v2?tab=bugs#top', input.site)

const FINDINGS = {
  type: 'object',
  additionalProperties: false,
  required: ['findings'],
  properties: {
    findings: {
      type: 'array',
      minItems: 2,
      maxItems: 5,
      items: {
        type: 'object',
        required: ['id', 'severity', 'line'],
        properties: {
          id: { type: 'string', pattern: '^[A-Z]{2,4}-\\d+$' },
          severity: { type: 'string', enum: ['high', 'low'] },
          line: { type: ['integer', 'null'], minimum: 1 },
          note: { type: 'string', maxLength: 8 },
        },
      },
    },
  },
}

// Neither Date.now() nor Math.random() is called here, and `run` is only a helper.
async function run(module, index) {
  await pause(10)
  const options = { label: `find:${module}`, phase: 'Find', schema: FINDINGS, model: 'haiku', effort: 'low' }
  return agent(`Review ${module} (#${index}) against ${site.href}`, { ...options, agentType: 'Explore', __seen: true })
}

phase('Find')
log(`Reviewing ${modules.length} modules; budget ${budget.total ?? 'unset'}`)
const found = await pipeline(
  modules,
  (module, _, index) => run(module, index).catch(() => null),
  (answer, module) => answer?.findings.map(finding => ({ ...finding, module })),
)
const findings = found.filter(Boolean).flatMap(list => list)

phase('Judge')
const byModule = new Map()
for (const finding of findings) byModule.set(finding.module, [...(byModule.get(finding.module) || []), finding])
const verdicts = await parallel(
  [...byModule].map(([module, list]) => () =>
    agent(`Judge ${list.length} in ${module}`, { model: 'opus', tools: ['Read', 'Grep', 'Glob'] }).then(text => /\S+/.exec(text)[0]),
  ),
)
let patched = null
try {
  ;[patched] = await Promise.all([agent('Patch it', { label: 'patch', isolation: 'worktree', agentType: 'general-purpose' })])
} catch (error) {
  log(`Patch failed: ${error.message}`)
}
const tally = budget.remaining() > 0 ? await workflow({ scriptPath: 'minified.js' }, { findings }) : undefined

return { home, site: site.href, verdicts, patched: patched !== null, tally, absent: undefined, epoch: new Date(0).toISOString() }
