const outputSchema = { type: 'object', properties: { answer: { type: 'string' } }, required: ['answer'] }

async function run(wf, args) {
  const both = async item => {
    const { taskId } = await wf.spawnAgent({ name: item, prompt: item, ...args.first })
    const first = await wf.wait(taskId)
    if (first.status !== 'completed') return null
    const prompt = `${first.finalText.split('#')[0]}+json`
    const second = await wf.runAgent({ name: prompt, prompt, outputSchema, ...args.second })
    return second && second.structured.answer.split('#')[0]
  }
  const results = await wf.phase('Both stages', () => wf.parallel(args.items.map(item => () => both(item))))
  await wf.artifact('results', results)
  return results
}
