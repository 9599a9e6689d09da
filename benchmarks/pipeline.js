export const meta = { name: 'pipeline' }
const items = Array.from({ length: args.tasks }, (_, item) => item)
const sizes = await pipeline(
  items,
  item => agent(`${item} 0`),
  async (first, item) => first.length + (await agent(`${item} 1`)).length,
)
return sizes.reduce((bytes, size) => bytes + size, 0)
