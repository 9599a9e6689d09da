// The script of link_check.py. Its agents are that host's Python functions.
async function run(wf, args) {
  const LINKS = { type: 'object', required: ['links'], properties: { links: { type: 'array' } } }

  const perPage = await wf.phase('Check', () =>
    wf.pipeline(
      args.pages,
      page => wf.runAgent({ name: `links of ${page}`, prompt: page, subagentType: 'extract', outputSchema: LINKS }),
      (found, page) =>
        found &&
        wf.parallel(
          found.structured.links.map(link => async () => {
            const prompt = JSON.stringify({ page, link })
            const result = await wf.runAgent({ name: `${page} → ${link}`, prompt, subagentType: 'resolve' })
            return { page, link, problem: result ? result.finalText : 'could not be checked' }
          }),
        ),
    ),
  )

  const links = perPage.filter(Boolean).flat()
  const broken = links.filter(each => each.problem)
  await wf.artifact('broken-links', broken)
  return { links: links.length, broken, unread: args.pages.filter((_, index) => !perPage[index]) }
}
