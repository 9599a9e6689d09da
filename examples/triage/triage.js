// Sorts the tickets of a CSV file into categories, one task for each row. run.sh shows the whole loop.
export const meta = { name: 'triage', description: 'Sort support tickets into categories' }

const CATEGORY = {
  type: 'object',
  properties: { category: { enum: ['billing', 'shipping', 'account', 'other'] } },
  required: ['category'],
}

const rows = await readRows(args?.file ?? 'tickets.csv')
const answers = await parallel(
  rows.map(row => () =>
    agent(`Choose the category of this support ticket.\n\n${row.text}`, {
      // The label names the row in `results`, `--only` and `compare`.
      label: `ticket-${row.id}`,
      schema: CATEGORY,
      tools: [],
    }),
  ),
)

const counts = {}
for (const answer of answers) {
  const category = answer?.category ?? 'failed'
  counts[category] = (counts[category] ?? 0) + 1
}
return counts
