export const meta = { name: 'numbers', description: 'More agents than slots, each with a structured answer' }
const schema = { type: 'object', required: ['n'], properties: { n: { type: 'integer' } } }
const answers = await parallel(Array.from({ length: 40 }, (_, n) => () => agent(`${n}`, { schema })))
return answers.map(answer => answer.n)
