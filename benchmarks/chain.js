export const meta = { name: 'chain' }
let bytes = 0
for (let step = 0; step < args.tasks; step++) bytes += (await agent(String(step))).length
return bytes
