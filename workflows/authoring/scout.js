export const meta = { name: 'authoring-scout', description: 'Survey the workspace for the author of a workflow' }

const survey = await agent(args.prompt, { label: 'scout', model: args.tiered ? 'fast' : null, readOnly: true })
if (survey === null) throw new Error('The scout failed.')
return survey
