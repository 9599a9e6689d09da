export const meta = { name: 'with-meta', description: 'Two stages an item; the second has a schema' }
const schema = { type: 'object', properties: { answer: { type: 'string' } }, required: ['answer'] }
const value = answer => answer && answer.split('#')[0]
phase('Both stages')
return pipeline(
  args.items,
  item => agent(item, args.first).then(value),
  text => text && agent(`${text}+json`, { ...args.second, schema }).then(data => value(data?.answer ?? null)),
)
