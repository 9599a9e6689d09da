import json
from types import SimpleNamespace

import pytest

SOURCE = """export const meta = { name: 'count-words', description: 'Count words' }
const counts = await parallel(args.files.map(file => () => agent(`Count the words in ${file}.`)))
return { counts }
"""


def reply(source=SOURCE, **manifest):
    return {
        "source": source,
        "manifest": {
            "name": "count-words",
            "description": "Count words",
            "phases": ["Count"],
            "readOnly": True,
            "maxAgents": 8,
            "maxConcurrency": 4,
            "patterns": ["fan-out-and-synthesize"],
            **manifest,
        },
        "inputs": {"description": "Files", "examples": [{"files": ["a.md", "b.md"]}]},
    }


@pytest.fixture
def draft():
    """Makes an author's reply, which by default is a sound one."""
    return reply


@pytest.fixture
def model(serve):
    """Serves a scout, an author who gives these replies in turn, and the agents of what they wrote."""

    def start(*replies, scout="Two Markdown files."):
        left, prompts = list(replies), []

        def script(request):
            if request.prompt.startswith("You are the scout"):
                return scout
            if not request.prompt.startswith("You are the author"):
                return "Seven."
            prompts.append(request.prompt)
            answer = left.pop(0)
            return json.dumps(answer) if isinstance(answer, dict) else answer

        return SimpleNamespace(requests=serve(script).requests, prompts=prompts)

    return start
