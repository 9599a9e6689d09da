export const meta = { name: 'solve-exercise', description: 'One agent, whose work the host verifies if it is given checks' }

const verification = args.checks.length ? { verification: { checks: args.checks } } : {}
return agent(args.task, { label: 'solve', ...verification })
