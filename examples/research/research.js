// Research a question on the web, check each finding against its page, and answer with citations.
//
//   python server.py &    # a small site and its search, which callboard.toml points to
//   callboard run research.js --web --args "Can I take a bicycle on the last ferry to Holm in January?"

export const meta = {
  name: 'research',
  description: 'Answer a question from web pages, and cite them',
  phases: [{ title: 'Research' }, { title: 'Check' }, { title: 'Answer' }],
}

const object = properties => ({ type: 'object', properties, required: Object.keys(properties) })
const text = { type: 'string' }
const FINDINGS = object({ findings: { type: 'array', items: object({ claim: text, url: text, quote: text }) } })
const VERDICT = object({ supported: { type: 'boolean' } })

if (typeof args !== 'string' || !args) throw new Error('Give the question with --args.')

phase('Research')
const research = await agent(
  `Research this question with WebSearch and WebFetch. First load the skill citing-sources.\n\n${args}`,
  { label: 'research', schema: FINDINGS, tools: ['Skill', 'WebSearch', 'WebFetch'] },
)
if (!research) throw new Error('The research failed.')

phase('Check')
const verdicts = await parallel(
  research.findings.map(finding => () =>
    agent(`Fetch the page. Does it hold the quote, and support the claim?\n\n${JSON.stringify(finding)}`, {
      label: `check ${finding.url}`,
      schema: VERDICT,
      tools: ['WebFetch'],
    }),
  ),
)
const findings = research.findings.filter((_, at) => verdicts[at]?.supported)
const dropped = research.findings.filter(each => !findings.includes(each)).map(each => each.claim)
if (!findings.length) throw new Error('No page supports any finding.')

phase('Answer')
const sources = [...new Set(findings.map(each => each.url))]
const notes = findings.map(each => `[${sources.indexOf(each.url) + 1}] ${each.claim}`).join('\n')
const answer = await agent(
  `Answer the question from these notes alone, and cite each as [n].\n\n${args}\n\n${notes}`,
  { label: 'answer', tools: [] },
)
return { answer, sources: sources.map((url, at) => `[${at + 1}] ${url}`), dropped }
