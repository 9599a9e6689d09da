// callboard run examples/audit.js --args '{"paths": "src/**/*.py", "focus": "unchecked errors"}'
//
// One agent audits each file. Another then tries to refute each finding, so that only findings which
// survive a sceptic reach the report. A file's findings are checked while other files are still read.
export const meta = {
  name: 'audit',
  description: 'Audit files one by one, and keep the findings that a second agent cannot refute',
  phases: [{ title: 'Survey' }, { title: 'Audit' }, { title: 'Verify' }],
}

const focus = args?.focus ?? 'bugs that a user could meet'
const object = properties => ({
  type: 'object',
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
})
const FILES = object({ files: { type: 'array', items: { type: 'string' } } })
const FINDINGS = object({
  findings: {
    type: 'array',
    maxItems: 10,
    items: object({ line: { type: 'integer', minimum: 1 }, claim: { type: 'string' } }),
  },
})
const VERDICT = {
  ...object({
    holds: { type: 'boolean' },
    reason: { type: 'string' },
    severity: { type: 'integer', minimum: 0, maximum: 100, description: 'If it holds: how much it matters' },
  }),
  required: ['holds', 'reason'],
}

phase('Survey')
const survey = args?.files
  ? args
  : await agent(`List the paths of ${args?.paths ?? 'the source files, without tests or generated code'}.`, {
      label: 'survey',
      agentType: 'Explore',
      schema: FILES,
    })
if (!survey) throw new Error('The survey failed, so there is nothing to audit.')
log(`${survey.files.length} files to audit for ${focus}`)

const verify = async (file, { line, claim }) => {
  const verdict = await agent(
    `Someone claims this of ${file}, line ${line}: ${claim}\n\n` +
      'Try to refute it. Read the code, and say that the claim holds only if you cannot.',
    { label: `verify ${file}:${line}`, phase: 'Verify', agentType: 'Explore', schema: VERDICT },
  )
  const status = !verdict ? 'unverified' : verdict.holds ? 'confirmed' : 'refuted'
  return { file, line, claim, status, reason: verdict?.reason, severity: verdict?.severity ?? 0 }
}

phase('Audit')
const perFile = await pipeline(
  survey.files,
  file =>
    agent(`Audit ${file} for ${focus}. Give each finding's line. No findings is a good answer.`, {
      label: `audit ${file}`,
      agentType: 'Explore',
      schema: FINDINGS,
    }),
  (audit, file) => audit && parallel(audit.findings.map(finding => () => verify(file, finding))),
)

const findings = perFile.filter(Boolean).flat().sort((a, b) => b.severity - a.severity)
const withStatus = status => findings.filter(finding => finding.status === status)
return {
  audited: perFile.filter(Boolean).length,
  notAudited: survey.files.filter((_, index) => !perFile[index]),
  confirmed: withStatus('confirmed'),
  refuted: withStatus('refuted'),
  unverified: withStatus('unverified'),
}
