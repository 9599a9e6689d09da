export const meta = { name: 'fanout' }
const items = Array.from({ length: args.tasks }, (_, item) => item)
const results = await parallel(items.map(item => () => agent(String(item))))
return results.reduce((bytes, result) => bytes + result.length, 0)
