export const meta = {
  name: 'sentiment',
  description: 'Rate a few reviews, with and without tools on offer',
}

const RATING = {
  type: 'object',
  properties: { sentiment: { type: 'string', enum: ['positive', 'negative'] } },
  required: ['sentiment'],
  additionalProperties: false,
}
const REVIEWS = ['I love this kettle, it is wonderful.', 'It broke after a day. Terrible.']

const rateAll = (options) =>
  parallel(
    REVIEWS.map((review) => () =>
      agent(`Is this review positive or negative? "${review}"`, { schema: RATING, ...options }),
    ),
  )

// The server enforces the schema.
phase('Without tools')
const withoutTools = await rateAll({ tools: [] })

// Only the instructions hold the schema, so a small model usually needs the repair.
phase('With tools')
const withTools = await rateAll({})

return { withoutTools, withTools }
