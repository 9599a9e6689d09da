export const meta = { name: 'authoring-draft', description: 'Write one draft of a workflow' }

// Loose on purpose: a fault that the host finds earns another attempt, while one found here fails the task.
const schema = { type: 'object', required: ['source'], properties: { source: { type: 'string' } } }

const draft = await agent(args.prompt, { label: 'author', model: args.tiered ? 'deep' : null, readOnly: true, schema })
if (draft === null) throw new Error('The author failed.')
return draft
