// callboard run examples/smoke_test.js --permissions shell \
//   --args '{"start": "npm run dev", "url": "http://localhost:3000"}'
//
// Tests a web app while it runs. Each agent starts the server as a background command, and sends it requests
// from its other commands. In the sandbox every task has a loopback of its own, so all of them can use the
// same port at once. Without the sandbox they cannot: pass --slots 1. A server ends with its task.
// Give "areas" to choose what is tested, such as ["signing in", "the cart"].
export const meta = {
  name: 'smoke-test',
  description: 'Start a server in the background, and test it with real requests',
  phases: [{ title: 'Test' }],
}

const start = args?.start ?? 'python3 -m http.server 8000 --bind 127.0.0.1'
const url = args?.url ?? 'http://127.0.0.1:8000'
const areas = args?.areas ?? ['the pages that the front page links to', 'requests for what does not exist']

const REPORT = {
  type: 'object',
  properties: {
    problems: {
      type: 'array',
      items: {
        type: 'object',
        properties: { request: { type: 'string' }, problem: { type: 'string' } },
        required: ['request', 'problem'],
      },
    },
  },
  required: ['problems'],
}

phase('Test')
const reports = await parallel(
  areas.map(area => () =>
    agent(
      `Start \`${start}\` in the background, and wait until it serves ${url}. With curl, test ${area}. ` +
        "Then read the server's output for errors. Change no file, and leave the server running. " +
        'Report each request that went wrong.',
      {
        label: area,
        tools: ['read', 'list', 'search', 'shell'],
        schema: REPORT,
        batch: false,
        // The host reaches the task's server too, so a report counts only if that was really up.
        verification: { checks: [{ argv: ['curl', '--silent', '--show-error', '--noproxy', '*', url] }] },
      },
    ),
  ),
)

return {
  problems: reports.flatMap(report => report?.problems ?? []),
  untested: areas.filter((_, index) => reports[index] === null),
}
