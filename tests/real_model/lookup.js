export const meta = {
  name: 'lookup',
  description: 'Answer one question with a tool, and one under a schema',
}

const RATING = {
  type: 'object',
  properties: { sentiment: { type: 'string', enum: ['positive', 'negative'] } },
  required: ['sentiment'],
  additionalProperties: false,
}

// Only a real tool call can find the word.
const word = await agent('Call the function read with the path "word.txt".', { tools: ['read'], maxTokens: 80 })
const rating = await agent('Is this review positive or negative? "I love this kettle, it is wonderful."', {
  tools: [],
  schema: RATING,
  maxTokens: 80,
})

return { word, rating }
