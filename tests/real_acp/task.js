export const meta = { name: 'real-acp' }

// The first answer fails its check, so the session has to go on in a second process.
return agent('Write the proof.', {
  agentType: args.agent,
  verification: { checks: [{ argv: ['test', '-f', 'second.txt'] }] },
})
