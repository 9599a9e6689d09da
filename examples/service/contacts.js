// The script of app.py. Its agents are the functions of host.py.
export const meta = { name: 'contacts', description: 'Clean a list of contacts, asking before any is dropped' }

const schema = { type: 'object' }
const cleaned = await parallel(args.lines.map(line => () => agent(line, { agentType: 'clean', schema })))
const dropped = args.lines.filter((_, index) => !cleaned[index])

if (dropped.length) {
  const question = `${dropped.length} of ${args.lines.length} lines have no address. Go on without them?`
  if (!(await ask(question, { schema: { type: 'boolean' } }))) return { contacts: [], domains: {}, dropped }
}

const contacts = [...new Map(cleaned.filter(Boolean).map(each => [each.email, each])).values()]
const addresses = contacts.map(each => each.email).join('\n')
const domains = addresses ? await agent(addresses, { agentType: 'count_domains', schema }) : {}
return { contacts, domains, dropped }
