// callboard run examples/migrate.js --permissions write \
//   --args '{"files": ["a.py", "b.py"], "change": "Use pathlib instead of os.path."}'
//
// Each file goes through its own stages, without waiting for the others: edit, review, and one more
// edit if the review objects. The script reads each file itself, so it knows whether it really changed.
export const meta = {
  name: 'migrate',
  description: 'Make one change in many files, with a review of each',
  phases: [{ title: 'Edit' }, { title: 'Review' }],
}

if (!Array.isArray(args?.files) || !args.change) {
  throw new Error('Give --args with "files" (a list of paths) and "change" (what to do to each).')
}

const REVIEW = {
  type: 'object',
  required: ['approved', 'objection'],
  properties: { approved: { type: 'boolean' }, objection: { type: 'string' } },
}

const edit = (file, note = '') =>
  agent(`Make this change in ${file}, and touch no other file: ${args.change}${note}`, {
    label: `edit ${file}`,
    phase: 'Edit',
    tools: ['read', 'search', 'edit'],
  })

const review = async (file, before) => {
  if ((await readFile(file)) === before) return { status: 'unchanged' }
  const verdict = await agent(
    `Review ${file}. It was meant to get this change and no other: ${args.change}\n\nIt used to read:\n${before}`,
    { label: `review ${file}`, phase: 'Review', agentType: 'Explore', schema: REVIEW },
  )
  if (!verdict) return { status: 'unreviewed' }
  return verdict.approved ? { status: 'migrated' } : { status: 'rejected', objection: verdict.objection }
}

const outcomes = await pipeline(
  args.files,
  file => readFile(file),
  async (before, file) => ((await edit(file)) === null ? null : { before, ...(await review(file, before)) }),
  async (first, file) => {
    if (first?.status !== 'rejected') return first
    await edit(file, `\n\nA reviewer objected to the first attempt: ${first.objection}`)
    return review(file, first.before)
  },
)

return args.files.map((file, index) => ({
  file,
  status: outcomes[index]?.status ?? 'failed',
  objection: outcomes[index]?.objection,
}))
